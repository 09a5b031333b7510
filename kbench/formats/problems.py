"""The base classes of a problem and a solution in another harness's format, and helpers that the formats share."""

import hashlib
import os
import re
from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..model.call import Call
from ..model.environment import unpacked_dir
from ..model.op import Table
from ..model.outcome import Cause, Outcome
from ..model.stops import Skipped
from ..model.sweeps import Sweep
from ..model.values import Drawn
from ..system.generators import seed_generators
from .implementations import UserKernel

# Kernel languages and libraries. A solution that imports a missing one is not judged; any other bad import is an error.
_KERNEL_LANGUAGE_MODULES = (
    *("triton", "tilelang", "helion", "cutlass", "cudnn", "cuda", "cuda.tile", "cuda.bindings", "cuda.core"),
    *("cupy", "numba", "pycuda", "warp", "taichi", "tvm", "flashinfer"),
)
_DIGEST_CHARACTERS = 20  # 80 bits, which keeps the cache's paths short and collisions negligible
_SEED_STEP_PER_DRAW = 7919  # an arbitrary large prime, so that nearby seeds share no draw


@dataclass(frozen=True)
class Problem(Table):
    """An operator that is defined in another harness's format. `load` turns its files into an `Op`."""

    path: Path

    is_users, can_take_judge = True, False

    @property
    def file(self) -> Path:
        return self.path

    def files(self) -> list[Path]:
        """Returns the files that define this problem."""
        return [self.path]

    def data_files(self) -> list[Path]:
        """Returns the files of input tensors that this problem reads, which a cluster must be sent too."""
        return []

    @abstractmethod
    def solved_by(self, name: str, file: Path, problems: int) -> "Solution":
        """Returns the solution in `file` as the backend `name`. Raises UsageError if it is in another format.

        `problems` is the number of selected problems, by which the solutions' score is divided.
        """


@dataclass(frozen=True)
class Solution(UserKernel):
    """A file that implements a `Problem`. Each is judged by a worker of its own, through `kbench.isolation`.

    The harnesses that solutions are written for call them on the default stream and capture no CUDA graph, so a
    solution need not support either another stream or a capture.
    """

    table: Problem
    path: Path
    problems: int = field(default=0, compare=False)  # that were selected with its own, solved or not

    rules = replace(UserKernel.rules, is_solution=True)
    first_rules = replace(UserKernel.first_rules, is_solution=True)
    is_isolated = True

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
        if missing and missing.name in _KERNEL_LANGUAGE_MODULES:
            return Outcome(Cause.UNSUPPORTED, f"it imports {missing.name}, which is not installed")
        return None

    def declares_kernel(self) -> bool:
        return bool(re.search(rb"triton\.jit|@jit\b|load_inline\(|__global__", self.path.read_bytes()))

    @property
    def build_folder(self) -> Path:
        """The cache folder for this solution alone, which holds whatever it compiles."""
        return unpacked_dir() / digest_of(bytes(self.path.resolve()) + self.path.read_bytes())

    def use_own_build_folder(self) -> Path:
        """Points TORCH_EXTENSIONS_DIR into `build_folder`, and returns where.

        torch names a build after its extension, and many solutions give theirs the same name.
        """
        import torch

        folder = self.build_folder / digest_of(torch.__version__.encode())
        os.environ["TORCH_EXTENSIONS_DIR"] = str(folder)
        return folder


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGEST_CHARACTERS]


def as_name(text: str) -> str:
    """Replaces the characters that the name of an operator or a backend may not have with underscores."""
    return re.sub(r"^\W|[^\w.-]", "_", text)


def fold_name(name: str) -> str:
    """Returns a problem's name in lower case and without spaces, for matching names that are spelt differently."""
    return "".join(name.split()).casefold()


def require_nvcc(device: str) -> None:
    """Raises Skipped unless a solution in CUDA C++ can be built and run here."""
    if not device.startswith("cuda"):
        raise Skipped(Cause.NEEDS_GPU, "it needs a GPU: it is in CUDA C++")
    from torch.utils.cpp_extension import CUDA_HOME, ROCM_HOME

    if not (ROCM_HOME or (CUDA_HOME and Path(CUDA_HOME, "bin/nvcc").exists())):
        raise Skipped(Cause.UNSUPPORTED, "it is in CUDA C++, and nvcc is not installed; CUDA_HOME names its toolkit")


def problem_sweep(name: str, call: Callable[..., Call], axes: Mapping[str, Any], suite: str, **others: Any) -> Sweep:
    """Returns a `Sweep` for the CPU and the GPU whose axes may have any names, even those of `sweep`'s keywords."""
    return Sweep(name, call, axes, {"cpu": suite, "cuda": suite}, raises=None, any_shape=False, **others)


class DrawnTogether:
    """Hands out, one at a time, the input tensors that a problem's own function makes all at once.

    The function runs again for each seed, draw and device. A tensor is not kept once it is handed out, since it may be
    large.
    """

    def __init__(self, make: Callable[[Any], dict[Any, Any]]) -> None:
        """`make(device)` returns the tensors in a dict."""
        self._make = make
        self._made: dict[Any, Any] = {}
        self._made_for: object = None

    def values(self, key: object) -> Drawn:
        """Returns the `values` of a `Tensor` that is to hold the tensor with this key."""
        return Drawn(partial(self._take, key))

    def _take(self, key: object, seed: int, draw: int, device: Any) -> Any:
        if self._made_for != (seed, draw, device) or key not in self._made:
            self._made.clear()
            seed_generators(seed + _SEED_STEP_PER_DRAW * draw)
            self._made, self._made_for = self._make(device), (seed, draw, device)
        return self._made.pop(key)
