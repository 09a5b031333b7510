"""A Triton driver with no GPU behind it. Triton specialises and compiles as it always does; a launch is only noted."""

import re
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError

from ...model.targets import Target
from ...results.kernels import Kernel
from .binaries import describe
from .fake_torch import GPU

_MOST_THREADS = 1024


class _Launcher:
    def __init__(self, driver: "FakeDriver", source: Any, metadata: Any) -> None:
        self._driver, self.source, self.metadata = driver, source, metadata

    def __call__(self, x: int, y: int, z: int, stream: int, kernel: Kernel, *arguments: Any) -> None:
        self._driver.launched[self.metadata.hash] = kernel._replace(name=kernel.name + self._driver.candidate)


class FakeDriver:
    """It has no timer, so that no made-up time can reach a tuner's cache."""

    def __init__(self, target: Target) -> None:
        self.launched: dict[str, Kernel] = {}  # by hash, in order
        self.candidate = ""  # the autotuner's configuration that is being tried
        self._target = target
        self._files: dict[str, Path] = {}
        self.utils = SimpleNamespace(
            get_device_properties=self._properties, load_binary=self._load, unload_module=lambda module: None
        )

    def get_current_target(self) -> GPUTarget:
        name, warp = self._target.name, self._target.warp
        return GPUTarget("hip", name, warp) if self._target.is_amd else GPUTarget("cuda", int(name[3:]), warp)

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: int) -> None:
        """There is only one."""

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        return self._target.capability

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        return GPU

    def launcher_cls(self, source: Any, metadata: Any) -> _Launcher:
        if self._target.is_installed:  # Triton 3.6 compiles a C module for each signature
            vendor, name = ("amd", "HIPLauncher") if self._target.is_amd else ("nvidia", "CudaLauncher")
            with suppress(Exception):
                getattr(import_module(f"triton.backends.{vendor}.driver"), name)(source, metadata)
        self._loading = _Launcher(self, source, metadata)
        return self._loading

    def note_files(self, module: Any, function: Any, name: str, files: dict[str, str], digest: str) -> None:
        self._files = {Path(each).suffix[1:]: Path(each) for each in files.values()}

    def _load(self, name: str, binary: bytes, shared: int, device: int) -> tuple[object, Kernel, int, int, int]:
        """The module, the function that a launch is given, registers, spilled words and the most threads."""
        kernel = describe(name, self._files, self._loading.source.signature, shared)
        return object(), kernel, kernel.registers, kernel.spills // 4, _MOST_THREADS

    def _properties(self, device: int) -> dict[str, int]:
        return {
            "max_shared_mem": self._target.shared_bytes,
            "multiprocessor_count": self._target.multiprocessors,
            "max_num_regs": 2**16,
            "max_threads_per_sm": 2048,
            "warpSize": self._target.warp,
        }


def install(target: Target) -> FakeDriver:
    driver = FakeDriver(target)
    triton.runtime.driver.set_active(driver)
    triton.knobs.runtime.kernel_load_start_hook.add(driver.note_files)
    Autotuner.run = _trying_every_configuration(driver)
    return driver


def _trying_every_configuration(driver: FakeDriver) -> Callable[..., Any]:
    """Which one wins takes a GPU to say. As there, one that does not fit drops out unless it is the last."""

    def run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        configurations = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs
        compiled, unfit = None, []
        for each in configurations:
            driver.candidate = _label(each) * (len(tuner.configs) > 1)
            try:
                if each.pre_hook:
                    each.pre_hook({**tuner.nargs, **kwargs, **each.all_kwargs()})
                compiled, tuner.best_config = tuner.fn.run(*args, **kwargs, **each.all_kwargs()), each
            except (OutOfResources, CompileTimeAssertionFailure, PTXASError) as error:
                unfit.append(error)
            finally:
                driver.candidate = ""
        if len(unfit) == len(configurations):
            raise unfit[0]
        return compiled

    return run


def _label(configuration: Any) -> str:
    settings = {**configuration.kwargs, "warps": configuration.num_warps, "stages": configuration.num_stages}
    return "[" + ",".join(re.sub(r"[^\w=.-]", "", f"{name}={value}") for name, value in settings.items()) + "]"
