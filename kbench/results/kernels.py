"""Formats and parses the `kernels` column of an inspection: the resources and access widths of compiled kernels."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from ..model.targets import Kernel, Widths

_WIDTHS = r"((?:[^\s:,]+:[0-9]{1,4}(?:,(?=\S)|(?=\s|$)))*)"
_INT = "([0-9]{1,9})"
_KERNEL = re.compile(rf"(\S+) registers={_INT} spills={_INT} shared={_INT} loads={_WIDTHS} stores={_WIDTHS}(?: .*)?")


def format_kernels(kernels: Iterable[Kernel]) -> str:
    seen: Counter[str] = Counter()
    parts = []
    for name, registers, spills, shared, *widths in kernels:
        seen[name] += 1
        loads, stores = (",".join(f"{pointer}:{width}" for pointer, width in each.items()) for each in widths)
        label = f"{name}#{seen[name]}" if seen[name] > 1 else name
        parts.append(f"{label} registers={registers} spills={spills} shared={shared} loads={loads} stores={stores}")
    return "; ".join(parts)


@lru_cache(maxsize=4096)
def parse_kernels(cell: str) -> tuple[Kernel, ...]:
    """Parses a `kernels` cell, or raises ValueError. Fields that a later kbench appends are ignored."""
    if not cell:
        return ()
    kernels = []
    for part in cell.split(";"):
        if not (found := _KERNEL.fullmatch(part.strip())):
            raise ValueError("is not as `kbench inspect` wrote it")
        name, registers, spills, shared, loads, stores = found.groups()
        kernels.append(Kernel(name, int(registers), int(spills), int(shared), _widths(loads), _widths(stores)))
    return tuple(kernels)


def _widths(text: str) -> Widths:
    return {pointer: int(width) for pointer, width in re.findall(r"([^:,]+):([0-9]+)", text)}
