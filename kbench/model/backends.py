"""The names of the backends and of the tables that come with kbench."""

import importlib.util
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

TRITON, INTERPRET, TORCH, COMPILE, FLAGGEMS = "triton", "interpret", "torch", "compile", "flaggems"
MAX_INTERPRETED = 2**16  # elements of a case


class Backend(NamedTuple):
    summary: str
    device_type: str | None  # None runs wherever the run does


# Those of an operator's own `kernel`, which run unless others are named.
NATIVE_BACKENDS = {
    TRITON: Backend("Triton kernels on a GPU", "cuda"),
    "cuda": Backend("CUDA C++", "cuda"),
    "cpu": Backend("vectorised C++ with OpenMP", "cpu"),
    INTERPRET: Backend("Triton's interpreter, checked only", "cpu"),
}
PEERS = {
    COMPILE: Backend("torch.compile, static shapes", None),
    FLAGGEMS: Backend("FlagGems' Triton kernels", "cuda"),
}
BACKENDS = {**NATIVE_BACKENDS, TORCH: Backend("eager torch, against itself", None), **PEERS}

# A user's kernel may have the name of a peer, and then takes its place.
RESERVED = frozenset(BACKENDS.keys() - PEERS.keys())


def builtin_tables(folders: Iterable[Path] = ()) -> dict[str, Path]:
    """Maps each operator to its table's file in `folders`, or by default in `kbench.cases`. It imports no table."""
    spec = importlib.util.find_spec("kbench.cases")
    assert spec and spec.submodule_search_locations
    files = (file for folder in folders or spec.submodule_search_locations for file in Path(folder).glob("[!_.]*.py"))
    return dict(sorted((file.stem, file) for file in files))
