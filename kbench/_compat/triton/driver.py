"""Triton's driver interface, implemented with no GPU: to answer questions about a card, and to compile for it."""

import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

import torch


class DeviceProperties(NamedTuple):
    """What Triton's driver reports about a GPU."""

    architecture: str  # such as "sm_90" or "gfx942"
    capability: tuple[int, int]
    warp_size: int
    multiprocessors: int
    shared_bytes_per_block: int
    threads_per_block: int
    threads_per_multiprocessor: int
    registers_per_multiprocessor: int

    @property
    def is_amd(self) -> bool:
        return self.architecture.startswith("gfx")


class FakeDriver:
    """A Triton driver for one GPU that is not there. It has no timer, so no made-up time reaches a tuner's cache."""

    def __init__(self, gpu: DeviceProperties) -> None:
        self._gpu = gpu
        self.utils = SimpleNamespace(get_device_properties=self._device_properties)

    def activate(self) -> None:
        """Makes this Triton's active driver, for the rest of the process."""
        import triton

        triton.runtime.driver.set_active(self)

    def get_current_target(self) -> Any:
        from triton.backends.compiler import GPUTarget

        if self._gpu.is_amd:
            return GPUTarget("hip", self._gpu.architecture, self._gpu.warp_size)
        return GPUTarget("cuda", int(self._gpu.architecture.removeprefix("sm_")), self._gpu.warp_size)

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: int) -> None:
        """Does nothing, since there is only one device."""

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        return self._gpu.capability

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cuda", 0)

    def get_benchmarker(self) -> Callable[..., NoReturn]:
        """Returns a timer that raises, since a library may ask for one as it is imported."""

        def refuse(*args: Any, **kwargs: Any) -> NoReturn:
            raise RuntimeError("timing a kernel requires CUDA")

        return refuse

    def _device_properties(self, device: int) -> dict[str, int]:
        return {
            "max_shared_mem": self._gpu.shared_bytes_per_block,
            "multiprocessor_count": self._gpu.multiprocessors,
            "max_num_regs": self._gpu.registers_per_multiprocessor,
            "max_threads_per_sm": self._gpu.threads_per_multiprocessor,
            "warpSize": self._gpu.warp_size,
        }


class Binary(NamedTuple):
    """One specialisation of a kernel, as Triton has compiled it."""

    name: str
    files: dict[str, Path]  # by suffix, such as "ptx" or "cubin"
    signature: dict[str, Any]  # each parameter's type, such as "*fp32"
    shared_bytes: int


def by_suffix(paths: Iterable[str]) -> dict[str, Path]:
    """Returns the files of a compiled kernel as `Binary.files` holds them."""
    return {Path(each).suffix[1:]: Path(each) for each in paths}


class CompileOnlyDriver(FakeDriver):
    """A fake driver under which Triton compiles as usual. A subclass handles each binary's loading and launches."""

    def __init__(self, gpu: DeviceProperties, builds_launchers: bool) -> None:
        super().__init__(gpu)
        self._builds_launchers = builds_launchers
        self._files: dict[str, Path] = {}  # of the binary that is being loaded
        self._signature: dict[str, Any] = {}
        self.utils.load_binary = self._load_binary
        self.utils.unload_module = lambda module: None

    def load(self, binary: Binary) -> tuple[Any, int, int]:
        """Returns a handle that `launch` will be given, the binary's registers per thread, and its spilled bytes."""
        raise NotImplementedError

    def launch(self, handle: Any, binary_hash: str) -> None:
        """Takes the place of each launch of a loaded binary."""
        raise NotImplementedError

    def activate(self) -> None:
        import triton

        super().activate()
        triton.knobs.runtime.kernel_load_start_hook.add(self._note_files)

    def launcher_cls(self, source: Any, metadata: Any) -> Any:
        """Returns the function that Triton calls to launch a binary."""
        if self._builds_launchers:  # Triton 3.6 compiles a C module for each signature, and caches it
            vendor, name = ("amd", "HIPLauncher") if self._gpu.is_amd else ("nvidia", "CudaLauncher")
            with suppress(Exception):
                getattr(import_module(f"triton.backends.{vendor}.driver"), name)(source, metadata)
        self._signature = source.signature
        return lambda x, y, z, stream, handle, *arguments: self.launch(handle, metadata.hash)

    def _note_files(self, module: Any, function: Any, name: str, files: dict[str, str], digest: str) -> None:
        self._files = by_suffix(files.values())

    def _load_binary(self, name: str, code: bytes, shared: int, device: int) -> tuple[object, Any, int, int, int]:
        """Hands a compiled kernel to `load`, and returns the answer in the form that Triton expects.

        That is a dummy module, the handle, the registers, the spilled 32-bit words and the maximum threads.
        """
        handle, registers, spilled_bytes = self.load(Binary(name, self._files, self._signature, shared))
        return object(), handle, registers, spilled_bytes // 4, self._gpu.threads_per_block


def cuobjdump_path() -> str:
    """Returns the path of the `cuobjdump` that ships with Triton."""
    import triton

    return str(triton.knobs.nvidia.cuobjdump.path)


def kernel_that_raised(error: Exception) -> str:
    """Returns the name of the Triton kernel whose compilation or launch raised `error`, or "" if none did."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__") in ("triton.runtime.jit", "triton.compiler.compiler"):
            owner = frame.f_locals.get("self")
            if name := getattr(owner, "__name__", None) or getattr(owner, "name", None):
                return str(name)
    return ""
