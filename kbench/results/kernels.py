"""The `kernels` cell of an inspection: what each Triton kernel that a case launches was compiled to."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

Widths = Mapping[str, int]  # for each pointer parameter, the bytes of the widest access through it
UNTRACED = "?"  # stands for the pointers that were loaded from memory

_WIDTHS = r"((?:[^\s:,]+:[0-9]{1,4}(?:,(?=\S)|(?=\s|$)))*)"
_N = "([0-9]{1,9})"
_KERNEL = re.compile(rf"(\S+) registers={_N} spills={_N} shared={_N} loads={_WIDTHS} stores={_WIDTHS}(?: .*)?")


class Kernel(NamedTuple):
    name: str  # with `[...]` for one of an autotuner's candidates, and `#2` for a second variant
    registers: int  # of a thread
    spills: int  # bytes of a thread's stack
    shared: int  # bytes of a block
    loads: Widths
    stores: Widths

    @property
    def is_candidate(self) -> bool:
        return "[" in self.name


def format_kernels(kernels: Iterable[Kernel]) -> str:
    seen: Counter[str] = Counter()
    parts = []
    for name, registers, spills, shared, *widths in kernels:
        seen[name] += 1
        loads, stores = (",".join(f"{pointer}:{width}" for pointer, width in each.items()) for each in widths)
        label = name + f"#{seen[name]}" * (seen[name] > 1)
        parts.append(f"{label} registers={registers} spills={spills} shared={shared} loads={loads} stores={stores}")
    return "; ".join(parts)


@lru_cache(maxsize=4096)
def parse_kernels(cell: str) -> tuple[Kernel, ...]:
    """Raises ValueError. Figures that a later kbench adds at the end are passed over."""
    kernels = []
    for part in cell.split(";") if cell else ():
        if not (found := _KERNEL.fullmatch(part.strip())):
            raise ValueError("is not as `kbench inspect` wrote it")
        name, registers, spills, shared, loads, stores = found.groups()
        kernels.append(Kernel(name, int(registers), int(spills), int(shared), _widths(loads), _widths(stores)))
    return tuple(kernels)


def _widths(text: str) -> Widths:
    return {pointer: int(width) for pointer, width in re.findall(r"([^:,]+):([0-9]+)", text)}
