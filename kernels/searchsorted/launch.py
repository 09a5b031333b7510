"""From a call of searchsorted on real memory to a backend's launch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from .._shared import outputs, scalars
from .._shared.backends import Backends
from .._shared.operands import Operand, require_memory
from .._shared.shortcuts import Shortcut, Shortcuts, like, overlaps
from .._shared.torch_internals import allocator
from . import rules

# Values. For fewer, a pass over the sorter costs more than it saves, and on a GPU so does its launch.
GATHERED_FROM, GATHERED_ON_GPU_FROM = 4096, 2**19
SHORTCUTS = Shortcuts()


def run(
    sorted_sequence: torch.Tensor,
    input: Operand,
    sorter: torch.Tensor | None = None,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    out: torch.Tensor | None = None,
    backend: str | None = None,
) -> torch.Tensor:
    arguments = (sorted_sequence, input, sorter, out, right, out_int32, side)
    result = SHORTCUTS.take(sorted_sequence, backend, *arguments)
    return search(*arguments, backend) if result is None else result


def search(
    sorted_sequence: torch.Tensor,
    input: Operand,
    sorter: torch.Tensor | None,
    out: torch.Tensor | None,
    right: bool,
    out_int32: bool,
    side: str | None,
    backend: str | None,
) -> torch.Tensor:
    require_memory(sorted_sequence=sorted_sequence, input=input, sorter=sorter, out=out)
    sequence, values, order, to_the_right, form = rules.check(
        sorted_sequence, input, sorter, out_int32=out_int32, right=right, side=side, out=out
    )
    module, shape = BACKENDS.choose(backend, form.device), form.shape
    screen = None
    if order is not None:
        screen = module.sorter_screen(order) if hasattr(module, "sorter_screen") else None
        rules.check_range(order, screen)

    read = _lay_out(sequence, values, order) if 0 not in shape else ()
    direct = out is not None and out.shape == shape and _takes_result_directly(out, read)
    result = out if out is not None and direct else form.empty()
    if read and sequence.shape[-1]:
        again = module.search(result, *read, to_the_right, not direct)
    else:
        (again := _in_nothing)(result)
    given = (sorted_sequence, input, sorter, out if direct else None)
    is_laid_out = all(ours is theirs for ours, theirs in zip(read, given, strict=False))
    make = partial(_make_shortcut, given, (right, out_int32, side), result, again, is_laid_out, screen)
    if out is None or direct:
        SHORTCUTS.keep(backend, given, make)
        return result

    if out.shape != shape:  # only now, as `out` may be one of the inputs
        outputs.resize(out, shape, result.stride())
    elif not out.is_contiguous():
        SHORTCUTS.keep(backend, (*given, out), lambda: _then_copy(make(), like(out)))
    return out.copy_(result)


def _in_nothing(result: torch.Tensor, *read: object) -> None:
    result.zero_()


def _make_shortcut(
    given: tuple[Any, ...],
    flags: tuple[Any, ...],
    result: torch.Tensor,
    again: Callable[..., object],
    laid_out: bool,
    screen: rules.Screen | None,
) -> Shortcut:
    like_sequence, like_values, like_sorter, like_out = map(like, given)
    own_right, own_int32, own_side = flags
    has_sorter, has_out = given[2] is not None, given[3] is not None
    allocate = allocator(result.shape, result.stride(), result.dtype, result.device)
    meetings = [overlaps(result, each) for each in given[:3]]

    def shortcut(sequence: Any, values: Any, sorter: Any, out: Any, right: Any, out_int32: Any, side: Any) -> Any:
        if not (
            right is own_right
            and out_int32 is own_int32
            and (side is own_side or (type(side) is str and side == own_side))
            and (sorter_at := like_sorter(sorter) if has_sorter else sorter is None)
            and (out_at := like_out(out) if has_out else out is None)
            and (values_at := like_values(values))
            and (sequence_at := like_sequence(sequence))
        ):
            return None
        if has_out and any(
            map(range.__contains__, meetings, (sequence_at - out_at, values_at - out_at, sorter_at - out_at))
        ):
            return None
        written = out if has_out else allocate()
        if has_sorter:
            rules.check_range(sorter, screen)
        if not laid_out:
            sequence, values, sorter = _lay_out(sequence, values, sorter)
        again(written, sequence, values, sorter)
        return written

    return shortcut


def _then_copy(into_new: Shortcut, like_out: Callable[[Any], int]) -> Shortcut:
    def shortcut(sequence: Any, values: Any, sorter: Any, out: Any, *flags: Any) -> Any:
        result = into_new(sequence, values, sorter, None, *flags) if like_out(out) else None
        return None if result is None else out.copy_(result)

    return shortcut


def _lay_out(sequence: torch.Tensor, values: Operand, sorter: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
    """The sequence, the values and the sorter: contiguous, and the first two in their common dtype."""
    if not isinstance(values, torch.Tensor):
        values = scalars.as_real(values, "input")
    dtype = torch.result_type(sequence, values)
    if not isinstance(values, torch.Tensor):
        values = as_values(values, dtype, sequence)
    if sorter is not None and _is_worth_gathering(sequence, values.numel()):
        sequence, sorter = sequence.to(dtype).gather(-1, sorter), None  # cheaper than two loads in every probe
    return (
        sequence.to(dtype).contiguous(),
        values.to(dtype).contiguous(),
        sorter if sorter is None else sorter.contiguous(),
    )


def as_values(number: scalars.Number, dtype: torch.dtype, sequence: torch.Tensor) -> torch.Tensor:
    element: Any = scalars.cast(number, dtype)
    return sequence.new_full((), element % 256 if dtype is torch.uint8 else element, dtype=dtype)


def _is_worth_gathering(sequence: torch.Tensor, values: int) -> bool:
    least = GATHERED_FROM if sequence.is_cpu else GATHERED_ON_GPU_FROM
    return values >= least and values * sequence.shape[-1].bit_length() >= sequence.numel()


def _takes_result_directly(out: torch.Tensor, read: tuple[torch.Tensor | None, ...]) -> bool:
    overlaps = any(each is not None and outputs.spans_meet(out, each) for each in read)
    return out.is_contiguous() and not out.is_neg() and not overlaps


def _warm(dtype: torch.dtype, device: torch.device) -> None:
    zeros = torch.zeros(2, 16, dtype=dtype, device=device)
    for right in (False, True):
        run(zeros, zeros, right=right)
    if device.type == "cuda":
        run(zeros[0], zeros.new_zeros(2**19))  # enough for a tree


BACKENDS = Backends(__package__, ["cuda", "triton", "cpu", "interpret"], _warm)
