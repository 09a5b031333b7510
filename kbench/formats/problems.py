"""What the readers of other people's formats have in common: a problem, its solution, and inputs that it draws."""

import hashlib
import os
import random
import re
from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ..model.caches import unpacked_dir
from ..model.call import Call
from ..model.implementation import Rules
from ..model.op import Table
from ..model.outcome import Cause, Outcome
from ..model.stops import Skipped
from ..model.sweeps import Sweep
from ..model.values import Drawn
from .implementations import UserKernel

# The modules of languages and libraries that kernels are written in.
_LANGUAGES = (
    *("triton", "tilelang", "helion", "cutlass", "cudnn", "cuda", "cuda.tile", "cuda.bindings", "cuda.core"),
    *("cupy", "numba", "pycuda", "warp", "taichi", "tvm", "flashinfer"),
)


@dataclass(frozen=True)
class Problem(Table):
    path: Path

    is_users, can_take_judge = True, False

    @property
    def file(self) -> Path:
        return self.path

    def files(self) -> list[Path]:
        """Returns the files that define this problem."""
        return [self.path]

    def data_files(self) -> list[Path]:
        return []

    @abstractmethod
    def solved_by(self, name: str, file: Path, problems: int) -> "Solution": ...


@dataclass(frozen=True)
class Solution(UserKernel):
    """The harnesses that these are written for call them on the default stream, and capture no graph."""

    table: Problem
    path: Path
    problems: int = field(default=0, compare=False)  # that were selected with its own, solved or not

    rules = Rules(repeats=16, any_stream=False, is_searched=True)
    first_rules = Rules(repeats=128, repeats_s=1.0, any_stream=False, is_searched=True)
    is_one_of_many = True

    @property
    def solution(self) -> Path:
        return self.path

    @property
    def source_file(self) -> Path:
        return self.path

    @property
    def worker_key(self) -> Hashable:
        return self

    @property
    def problems_in_set(self) -> int | None:
        return self.problems

    def excuse(self, error: BaseException) -> Outcome | None:
        """Returns the skip `unsupported` if a kernel language is not installed. Any other bad import is an error."""
        missing = next((x for x in (error, error.__cause__) if isinstance(x, ModuleNotFoundError)), None)
        if missing and missing.name in _LANGUAGES:
            return Outcome(Cause.UNSUPPORTED, f"it imports {missing.name}, which is not installed")
        return None

    def declares_kernel(self) -> bool:
        return bool(re.search(rb"triton\.jit|@jit\b|load_inline\(|__global__", self.path.read_bytes()))

    def use_own_build_folder(self) -> Path:
        """torch names a build after its extension, and half of all solutions call theirs the same."""
        import torch

        folder = unpacked_dir() / digest_of(self.path.read_bytes() + torch.__version__.encode())
        os.environ["TORCH_EXTENSIONS_DIR"] = str(folder)
        return folder


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


def as_name(text: str) -> str:
    """Replaces the characters that the name of an operator or a backend may not have with underscores."""
    return re.sub(r"^\W|[^\w.-]", "_", text)


def require_nvcc(device: str) -> None:
    """Raises Skipped unless a solution in CUDA C++ can be built and run here."""
    if not device.startswith("cuda"):
        raise Skipped(Cause.NEEDS_GPU, "it needs a GPU: it is in CUDA C++")
    from torch.utils.cpp_extension import CUDA_HOME, ROCM_HOME

    if not (ROCM_HOME or (CUDA_HOME and Path(CUDA_HOME, "bin/nvcc").exists())):
        raise Skipped(Cause.UNSUPPORTED, "it is in CUDA C++, and nvcc is not installed; CUDA_HOME names its toolkit")


def problem_sweep(name: str, call: Callable[..., Call], axes: Mapping[str, Any], suite: str, **others: Any) -> Sweep:
    """Unlike `sweep`, it lets an axis have any name."""
    return Sweep(name, call, axes, {"cpu": suite, "cuda": suite}, None, False, **others)


def seed_everything(seed: int) -> None:
    import numpy as np
    import torch

    torch.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)


class DrawnTogether:
    """Tensors that one function makes all at once. Each is let go as it is handed out, since they are often large."""

    def __init__(self, make: Callable[[Any], dict[Any, Any]]) -> None:
        """`make(device)` gives them by key."""
        self._make = make
        self._made: dict[Any, Any] = {}
        self._made_for: object = None

    def values(self, key: object) -> Drawn:
        return Drawn(partial(self._take, key))

    def _take(self, key: object, seed: int, draw: int, device: Any) -> Any:
        if self._made_for != (seed, draw, device) or key not in self._made:
            self._made.clear()
            seed_everything(seed + 7919 * draw)
            self._made, self._made_for = self._make(device), (seed, draw, device)
        return self._made.pop(key)
