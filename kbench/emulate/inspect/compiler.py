"""Runs a function on a fake GPU, where Triton specialises and compiles each launch as usual but runs nothing."""

import os
import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch

from ..._compat.triton.driver import Binary, CompileOnlyDriver, kernel_that_raised
from ...model.targets import Kernel, Target
from ..autotuners import TunedCall, steer
from ..fake_gpu import ENVIRONMENT, card
from ..fake_gpu.tensors import MetaTensors
from .binaries import describe

_FAKE_ROCM_VERSION = "6.4.0"  # wrappers look at `torch.version.hip` to choose their AMD path


class Inspection(NamedTuple):
    """What a function launched on the fake GPU, and how it ended."""

    kernels: list[Kernel]  # each distinct binary, in the order of its first launch
    read_values: bool  # it read a tensor's values on the host, and was given zeros
    error: Exception | None = None  # what it raised
    failed_kernel: str = ""  # the kernel that did not compile, if that was the error
    needs_data: bool = False  # the error probably comes from the tensors having no values


class _RecordingDriver(CompileOnlyDriver):
    """A Triton driver that describes each binary as it is loaded, and lists those that are launched."""

    def __init__(self, target: Target) -> None:
        super().__init__(card.device_properties(target), builds_launchers=target.is_installed)
        self.launched: dict[str, Kernel] = {}  # by the binary's hash
        self._name_suffix = ""  # names the autotune configuration that is being launched

    def load(self, binary: Binary) -> tuple[Kernel, int, int]:
        kernel = describe(binary)
        return kernel, kernel.registers, kernel.spills

    def launch(self, handle: Kernel, binary_hash: str) -> None:
        self.launched[binary_hash] = handle._replace(name=handle.name + self._name_suffix)

    def launch_every_configuration(self, call: TunedCall) -> Any:
        """Compiles all configurations of an autotuned kernel, since only a GPU could tell which one wins."""

        def launch(name: str) -> Any:
            self._name_suffix = _name_suffix(call.configurations[name])
            try:
                return call.launch(name)
            finally:
                self._name_suffix = ""

        return call.launch_each(launch)


class Compiler:
    """Compiles the Triton launches of a function for one target GPU. Get it from `install`."""

    def __init__(self, target: Target) -> None:
        self._tensors = MetaTensors().__enter__()
        self._driver = _RecordingDriver(target)
        card.install(target, self._driver)
        steer(self._driver.launch_every_configuration)

    def inspect(self, function: Callable[[], object]) -> Inspection:
        """Calls `function`, and returns what it launched. An exception that it raises is returned too."""
        self.discard_launches()
        self._tensors.reads, self._tensors.last_error = 0, None
        try:
            function()
        except Exception as error:
            failed_kernel, read_values = kernel_that_raised(error), bool(self._tensors.reads)
            needs_data = not failed_kernel and (read_values or error is self._tensors.last_error)
            return Inspection(list(self._driver.launched.values()), read_values, error, failed_kernel, needs_data)
        return Inspection(list(self._driver.launched.values()), bool(self._tensors.reads))

    def discard_launches(self) -> None:
        """Leaves the launches that have been made so far out of the current inspection."""
        self._driver.launched.clear()


@cache
def install(target: Target) -> Compiler:
    """Gives the process a fake GPU that only compiles. Call it before any kernel is imported; it cannot be undone."""
    os.environ.update(ENVIRONMENT)
    torch.version.hip = (torch.version.hip or _FAKE_ROCM_VERSION) if target.is_amd else None
    return Compiler(target)


def _name_suffix(configuration: Any) -> str:
    """Returns a `triton.Config` as a suffix for a kernel's name, such as "[BLOCK=128,warps=4,stages=3]"."""
    settings = {**configuration.kwargs, "warps": configuration.num_warps, "stages": configuration.num_stages}
    return "[" + ",".join(re.sub(r"[^\w=.-]", "", f"{name}={value}") for name, value in settings.items()) + "]"
