"""What the readers of other people's formats have in common: a problem, its solution, and inputs that it draws."""

import hashlib
import os
import random
import re
from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..model.caches import unpacked_dir
from ..model.call import Call
from ..model.implementation import Rules
from ..model.op import Table
from ..model.outcome import Cause
from ..model.stops import Skipped
from ..model.sweeps import Sweep
from ..model.values import Drawn
from .implementations import UserKernel


@dataclass(frozen=True)
class Problem(Table):
    path: Path

    is_users, can_take_judge = True, False

    @property
    def file(self) -> Path:
        return self.path

    def files(self) -> list[Path]:
        """That state it."""
        return [self.path]

    def data_files(self) -> list[Path]:
        return []

    @abstractmethod
    def solved_by(self, name: str, file: Path) -> "Solution": ...


@dataclass(frozen=True)
class Solution(UserKernel):
    """The harnesses that these are written for call them on the default stream, and capture no graph."""

    table: Problem
    path: Path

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
    """Of an operator or a backend."""
    return re.sub(r"^\W|[^\w.-]", "_", text)


def require_gpu(device: str, why: str) -> None:
    if not device.startswith("cuda"):
        raise Skipped(Cause.NEEDS_GPU, f"it needs a GPU: {why}")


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
