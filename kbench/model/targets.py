"""The GPUs that can be compiled for, and what is known of a kernel that was compiled for one."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from .errors import unknown

Widths = Mapping[str, int]  # for each pointer parameter, the bytes of the widest access through it
UNTRACED = "?"  # stands for the pointers that were loaded from memory


class Kernel(NamedTuple):
    """The registers, spills, shared memory and access widths of one compiled Triton kernel."""

    name: str  # with `[...]` for one of an autotuner's candidates, and `#2` for a second variant
    registers: int  # of a thread
    spills: int  # bytes of a thread's stack
    shared: int  # bytes of a block
    loads: Widths
    stores: Widths

    @property
    def is_candidate(self) -> bool:
        """Whether this is one of an autotuner's candidate configurations."""
        return "[" in self.name


class Target(NamedTuple):
    """A GPU to compile for or to fake: its architecture, such as "sm_90", and the properties of one model."""

    name: str
    model: str
    capability: tuple[int, int]
    multiprocessors: int
    shared_bytes: int  # the most that a block may have
    memory_bytes: int
    l2_bytes: int
    warp: int = 32  # threads in a warp or wavefront
    is_installed: bool = False  # in this machine, so that compiling for it fills the caches of a run

    @property
    def is_amd(self) -> bool:
        return self.name.startswith("gfx")


TARGETS = {
    target.name: target
    for target in (
        Target("sm_80", "NVIDIA A100", (8, 0), 108, 163 * 1024, 80 * 2**30, 40 * 2**20),
        Target("sm_90", "NVIDIA H100", (9, 0), 132, 227 * 1024, 80 * 2**30, 50 * 2**20),
        Target("sm_100", "NVIDIA B200", (10, 0), 148, 227 * 1024, 180 * 2**30, 126 * 2**20),
        Target("gfx942", "AMD Instinct MI300X", (9, 4), 304, 64 * 1024, 192 * 2**30, 4 * 2**20, warp=64),
    )
}
_ALIASES = {"a100": "sm_80", "h100": "sm_90", "h200": "sm_90", "b200": "sm_100", "mi300": "gfx942"}


def parse_target(text: str) -> str:
    """Returns the key in `TARGETS` for a spelling such as "90" or "SM-90a". Raises `UsageError` if there is none."""
    name = re.sub(r"^(?:sm[_-]?)?([0-9]+)a?$", r"sm_\1", text.strip().lower())
    if name in TARGETS:
        return name
    if re.fullmatch(r"sm_[0-9]+|gfx[0-9a-f]+", name):  # the nearest name would be another GPU
        raise unknown("target", text, TARGETS, guess=False)
    raise unknown("target", text, TARGETS, _ALIASES)
