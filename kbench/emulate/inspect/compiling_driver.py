"""A Triton driver with no GPU behind it. Triton specialises and compiles as it always does; a launch is only noted."""

import re
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import triton

from ...model.targets import Target
from ...results.kernels import Kernel
from ..autotuners import TunedCall, steer
from ..fake_gpu import card
from .binaries import describe

_MOST_THREADS = 1024


class _Launcher:
    def __init__(self, driver: "CompilingDriver", source: Any, metadata: Any) -> None:
        self._driver, self.source, self.metadata = driver, source, metadata

    def __call__(self, x: int, y: int, z: int, stream: int, kernel: Kernel, *arguments: Any) -> None:
        self._driver.launched[self.metadata.hash] = kernel._replace(name=kernel.name + self._driver.candidate)


class CompilingDriver(card.FakeDriver):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.launched: dict[str, Kernel] = {}  # by hash, in order
        self.candidate = ""  # the autotuner's configuration that is being tried
        self._files: dict[str, Path] = {}
        self.utils.load_binary, self.utils.unload_module = self._load, lambda module: None

    def launcher_cls(self, source: Any, metadata: Any) -> _Launcher:
        if self.target.is_installed:  # Triton 3.6 compiles a C module for each signature
            vendor, name = ("amd", "HIPLauncher") if self.target.is_amd else ("nvidia", "CudaLauncher")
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

    def try_every_configuration(self, call: TunedCall) -> Any:
        """Which one wins takes a GPU to say."""

        def launch(name: str) -> Any:
            self.candidate = _label(call.configurations[name])
            try:
                return call.launch(name)
            finally:
                self.candidate = ""

        return call.launch_each(launch)


def install(target: Target) -> CompilingDriver:
    driver = CompilingDriver(target)
    card.install(driver)
    triton.knobs.runtime.kernel_load_start_hook.add(driver.note_files)
    steer(driver.try_every_configuration)
    return driver


def _label(configuration: Any) -> str:
    settings = {**configuration.kwargs, "warps": configuration.num_warps, "stages": configuration.num_stages}
    return "[" + ",".join(re.sub(r"[^\w=.-]", "", f"{name}={value}") for name, value in settings.items()) + "]"
