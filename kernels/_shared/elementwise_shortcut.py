"""The shortcut of `out = a + factor * b`, which sub, sub_tile and add_constant share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from .operands import Operand
from .scalars import Number
from .shortcuts import Shortcut, like, overlaps, reusing_last
from .torch_internals import allocator


class Repeat(NamedTuple):
    """How a backend does the same again: `run(out, a, b, factor)`, with each number put through `encode`."""

    run: Callable[[Any, Any, Any, Any], object]
    encode: Callable[[Any], Any] = lambda number: number
    takes_addresses: bool = False  # in the place of tensors


NO_LAUNCH = Repeat(lambda out, a, b, factor: None)  # for an empty result


def make_shortcut(
    arguments: tuple[Operand, Operand, torch.Tensor | None, object],
    result: torch.Tensor,
    repeat: Repeat,
    to_number: Callable[[Any], Number],
    to_factor: Callable[[Any], Number],
) -> Shortcut:
    """For calls like the one that took `arguments`, (a, b, out, alpha), and gave `result`."""
    run, encode, by_address = repeat
    like_a, like_b, like_out = map(like, arguments[:3])
    read_a, read_b = (_reader(each, result.device, lambda value: encode(to_number(value))) for each in arguments[:2])
    read_factor = reusing_last(lambda alpha: encode(to_factor(alpha)))
    usual_alpha, alpha_type, usual_factor = arguments[3], type(arguments[3]), read_factor(arguments[3])

    if arguments[2] is None:
        allocate = allocator(result.shape, result.stride(), result.dtype, result.device)

        def into_new(a: Any, b: Any, out: Any, alpha: Any) -> torch.Tensor | None:
            if not (out is None and type(alpha) is alpha_type and (b_at := like_b(b)) and (a_at := like_a(a))):
                return None
            factor = usual_factor if alpha is usual_alpha else read_factor(alpha)
            x = read_a(a) if read_a else a_at if by_address else a
            y = read_b(b) if read_b else b_at if by_address else b
            new = allocate()
            run(new.data_ptr() if by_address else new, x, y, factor)
            return new

        return into_new

    in_place = arguments[2] is arguments[0]
    meets_a, meets_b = overlaps(result, arguments[0]), overlaps(result, arguments[1])

    def into_out(a: Any, b: Any, out: Any, alpha: Any) -> Any:
        if not (type(alpha) is alpha_type and (out is a) is in_place and (b_at := like_b(b)) and (a_at := like_a(a))):
            return None
        out_at = a_at if in_place else like_out(out)
        if not out_at or (b_at - out_at in meets_b and out is not b) or (not in_place and a_at - out_at in meets_a):
            return None
        factor = usual_factor if alpha is usual_alpha else read_factor(alpha)
        x = read_a(a) if read_a else a_at if by_address else a
        y = read_b(b) if read_b else b_at if by_address else b
        run(out_at if by_address else out, x, y, factor)
        return out

    return into_out


def _reader(operand: Operand, device: torch.device, convert: Callable[[Any], Any]) -> Callable[[Any], Any] | None:
    """For an operand that travels by value: a number, or a 0-dim CPU tensor in a GPU call."""
    if not isinstance(operand, torch.Tensor):
        return reusing_last(convert)
    return None if operand.device == device else lambda tensor: convert(tensor.item())
