"""A kernel with one planted fault, and the seeded order in which a kernel's mutants are tried."""

import random
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from itertools import zip_longest
from typing import NamedTuple

from .entry import Function


class Mutant(NamedTuple):
    """One fault. Inside the block of `planted()`, the function that it yields is the faulty kernel."""

    kind: str
    change: str  # where and what, in words
    planted: Callable[[], AbstractContextManager[Function]]
    is_in_forward: bool = True  # False if only the backward runs the changed code


def in_order(mutants: Iterable[Mutant], seed: str) -> list[Mutant]:
    """Shuffles mutants so that their kinds take turns, and a short run meets the rare kinds too."""
    by_kind: dict[str, list[Mutant]] = {}
    for each in mutants:
        by_kind.setdefault(each.kind, []).append(each)
    generator, groups = random.Random(seed), list(by_kind.values())
    generator.shuffle(groups)
    for group in groups:
        generator.shuffle(group)
    return [each for turn in zip_longest(*groups) for each in turn if each]
