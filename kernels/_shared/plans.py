"""Launch plans: which kernels a call launches, and how their arguments follow from its operands and sizes.

A backend only makes plans. This module runs them, and so does include/fast_path/plans.h once it has seen them run.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import torch

from .operands import Operand
from .sizes import Size, as_sizes
from .words import Part, Word, as_words, word_of

VECTOR_BYTES = 16


class Memory(NamedTuple):
    """A tensor's dtype, and whether it is 16-byte aligned. Besides sizes, a plan may know nothing else of it."""

    dtype: torch.dtype
    aligned: bool


class Signature(NamedTuple):
    """Everything but the sizes that a launch plan may depend on."""

    memories: tuple[Memory | None, ...]  # of each operand, the result first; None for one that is no tensor
    dtype: torch.dtype  # of the arithmetic
    device: torch.device


class Given(NamedTuple):
    """A kernel argument that is the call's operand at this index. The scratch buffer follows the last operand."""

    operand: int


class Divisor(NamedTuple):
    """A kernel argument that passes a size with the magic multiplier and the shift that divide by it."""

    size: Size


class Call(NamedTuple):
    """The operands of one call, to which a plan's arguments are bound."""

    operands: Sequence[Operand | None]
    dtype: torch.dtype
    device: torch.device

    def words(self, argument: Given | Divisor | Size) -> list[Word]:
        """Returns the 64-bit words that an argument is passed in. An operand that is absent has none."""
        if isinstance(argument, Size):
            return [word_of(argument)]
        if isinstance(argument, Divisor):
            return [word_of(argument.size, part) for part in (Part.WHOLE, Part.MULTIPLIER, Part.SHIFT)]
        return as_words(argument.operand, self.operands[argument.operand], self.dtype)


class Entry(NamedTuple):
    """What the fast path needs to launch a kernel without Python."""

    function: int
    words: Sequence[Word]
    launcher: int = 0  # the address of cuLaunchKernelEx. With none, `function` runs on the CPU.
    threads: int = 0
    shared_bytes: int = 0
    settings: object = None  # Triton's knobs. While they hold a launch hook, every launch is left to Triton.
    owner: object = None  # the function stays loaded while this lives


class Kernel(Protocol):
    def launch(self, programs: int, arguments: Sequence[Any], call: Call) -> Entry | None:
        """Launches the kernel, and returns the entry for launching it again from C++, or None if only Python can."""


class Launch(NamedTuple):
    """One kernel launch of a plan, with placeholders for the operands and sizes."""

    kernel: Kernel
    arguments: Sequence[Any]
    blocks: Sequence[Size] = ()  # their product is the number of programs
    max_programs: int = 2**31 - 1  # with more blocks than this, each program must take several

    def programs(self) -> int:
        """Returns the grid size: at most `max_programs`, and such that all get about as many blocks."""
        blocks = math.prod(each.evaluate() for each in self.blocks)
        turns = -(-blocks // self.max_programs)
        return -(-blocks // turns)


class Plan(NamedTuple):
    """The launches of one call, and the scratch memory that they need."""

    launches: Sequence[Launch]
    scratch: Sequence[Size] = ()  # their sum is the number of elements of the scratch buffer
    scratch_dtype: torch.dtype = torch.int32


Planner = Callable[[Signature, Sequence[Size]], Plan]


class Record(NamedTuple):
    """A plan that has run, with the sizes that hold its guards."""

    plan: Plan
    sizes: Sequence[Size]
    entries: Sequence[Entry | None]


def run(planner: Planner, operands: Sequence[Operand | None], dtype: torch.dtype, sizes: tuple[int, ...]) -> Record:
    """Makes or looks up the plan for a call, and launches its kernels."""
    result = operands[0]
    assert isinstance(result, torch.Tensor)
    plan, guarded = plan_for(planner, Signature(tuple(map(_memory, operands)), dtype, result.device), sizes)
    if plan.scratch:
        operands = [*operands, result.new_empty(sum(x.evaluate() for x in plan.scratch), dtype=plan.scratch_dtype)]
    call = Call(operands, dtype, result.device)
    return Record(plan, guarded, [each.kernel.launch(each.programs(), each.arguments, call) for each in plan.launches])


def forget() -> None:
    plan_for.cache_clear()


def flat_words(arguments: Sequence[int | Given | Divisor | Size], call: Call) -> Iterator[Word]:
    """Yields the argument words of a kernel in C++, where an absent operand is a null pointer."""
    for each in arguments:
        yield from call.words(Size(each) if isinstance(each, int) else each) or call.words(Size(0))


@lru_cache(maxsize=1024)
def plan_for(planner: Planner, signature: Signature, values: tuple[int, ...]) -> tuple[Plan, list[Size]]:
    sizes = as_sizes(values)
    return planner(signature, sizes), sizes


def _memory(operand: Operand | None) -> Memory | None:
    return Memory(operand.dtype, operand.data_ptr() % VECTOR_BYTES == 0) if isinstance(operand, torch.Tensor) else None
