"""Which backends can run here, and the choice among an operator's own."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterable
from types import ModuleType

import torch

from . import toolchain
from .operands import FLOATS, INTEGERS

# The interpreter is chosen by default only in a process that was started for it.
_BY_DEVICE = {"cuda": ("triton", "cuda", "interpret"), "cpu": ("cpu", "interpret")}
_MODULES = {"triton": "triton_plans", "interpret": "triton_plans", "cuda": "cuda", "cpu": "cpu"}

warmers: list[Callable[[torch.dtype, torch.device], None]] = []  # each operator adds its part of `prewarm`


def missing_requirement(backend: str) -> str | None:
    """Returns what this machine lacks to run `backend`, or None if it can run."""
    if backend == "cpu":
        return toolchain.problem()
    if backend != "interpret" and not torch.cuda.is_available():
        built_for_gpu = torch.version.cuda or torch.version.hip
        return "torch finds no GPU" if built_for_gpu else "no GPU: this build of torch is CPU-only"
    if backend == "cuda":
        from . import nvrtc

        return "the GPU is not NVIDIA's" if torch.version.hip else nvrtc.problem()
    return None if importlib.util.find_spec("triton") else "triton is not installed"


def _interpreting() -> bool:
    if "triton" not in sys.modules and "TRITON_INTERPRET" not in os.environ:
        return False
    from .triton_device import INTERPRETED

    return bool(INTERPRETED)


class Backends:
    """An operator's backends, best first. Each is a module of its package, imported and built when first chosen."""

    def __init__(self, package: str, names: Iterable[str]) -> None:
        self.names = tuple(names)
        self._package = package
        self._chosen: dict[tuple[str | None, torch.device], str] = {}
        self._loaded: dict[str, ModuleType] = {}

    def choose(self, name: str | None, device: torch.device) -> ModuleType:
        return self.load(self.name_of(name, device))

    def name_of(self, name: str | None, device: torch.device) -> str:
        """Returns the name of the backend that runs on `device` when a caller asks for `name`, which may be None."""
        if name is not None and not isinstance(name, str):
            raise TypeError(f"backend must be a string or None, not {type(name).__name__}")
        if (name, device) not in self._chosen:
            self._chosen[name, device] = self._first_that_runs(name, device)
        return self._chosen[name, device]

    def load(self, name: str) -> ModuleType:
        if name in self._loaded:
            return self._loaded[name]
        module = importlib.import_module(f"{self._package}.{_MODULES[name]}")
        if name == "cpu":
            module.KERNEL.load()
        return self._loaded.setdefault(name, module)

    def _first_that_runs(self, name: str | None, device: torch.device) -> str:
        if name is not None and name not in self.names:
            raise ValueError(f"unknown backend {name!r}; choose from {', '.join(self.names)}")
        usable = [each for each in self.names if each in _BY_DEVICE.get(device.type, ())]
        if not usable:
            raise NotImplementedError(f"kbench kernels do not run on {device.type} tensors")
        if name is not None and name not in usable:
            raise RuntimeError(f"backend {name!r} does not run on {device.type} tensors")
        problems = []
        for candidate in usable if name is None else [name]:
            problem = missing_requirement(candidate)
            if not problem and candidate == "interpret" and not _interpreting():
                problem = "set TRITON_INTERPRET=1 before triton is imported"
            if not problem and candidate == "cuda" and name is None and candidate == usable[0]:
                problem = self._cuda_problem(device)
            if not problem:
                return candidate
            problems.append(f"backend {candidate!r} cannot run: {problem}")
        raise RuntimeError("; ".join(problems))

    def _cuda_problem(self, device: torch.device) -> str | None:
        """Returns why the `cuda` backend cannot build or load a kernel on this GPU, or None if it can."""
        try:
            self.load("cuda").try_out(device)
        except (RuntimeError, OSError) as error:
            return str(error)
        return None


def prewarm(*, dtypes: Iterable[torch.dtype] | None = None, device: torch.device | str | None = None) -> None:
    """Compiles the kernels' common paths now, so that a first call does not have to.

    By default this covers every dtype, on the current GPU if there is one and else on the CPU.
    """
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    for dtype in (*FLOATS, *INTEGERS) if dtypes is None else dtypes:
        for warm in warmers:
            warm(dtype, torch.device(device))
