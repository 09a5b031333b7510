"""Cuts a large call into pieces, by finding a dimension along which the reference treats its rows apart.

Nothing is assumed of the reference. It is run on every piece, and a cut holds only for the outputs that come out as
they did from the whole call.
"""

import math
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import torch

from ..calls.indices import checked_indices
from ..calls.inputs import Arguments, is_inexact
from ..calls.memory import is_out_of_memory
from ..calls.outputs import Outputs
from . import elements

Run = Callable[[Arguments], Outputs]
Cut = dict[int, int]  # the dimension to cut, by a tensor's id


class Piece(NamedTuple):
    arguments: Arguments
    rows: slice
    share: float  # of all the rows


class Role(NamedTuple):
    """How the pieces make up one output."""

    dim: int | None  # along which they lie side by side; None if they are added
    is_mean: bool  # each counts by its share, as with a mean loss and its gradient

    def factor(self, piece: Piece) -> float:
        return piece.share if self.is_mean else 1.0

    def window(self, piece: Piece) -> elements.Window:
        return () if self.dim is None else (*[slice(None)] * self.dim, piece.rows)


class Split(NamedTuple):
    pieces: list[Piece]
    roles: dict[str, Role]  # an output that has none needs the whole call


def find_split(run: Run, inputs: Arguments, outputs: Outputs, written: Collection[str]) -> Split | None:
    """Returns a way to cut the call into pieces that reproduces at least its largest output, or None."""
    tensors = list(inputs.tensors().values())
    most = max(each.numel() for each in (*tensors, *outputs.values()))
    wanted = math.ceil(most / elements.window_within(most))
    for size, cut in _cuts(inputs, wanted):
        uncut = sum(each.numel() for each in tensors if id(each) not in cut)
        count = min(wanted, size, most // max(uncut, 1))  # what is not cut is widened again for every piece
        if count < 2:
            continue
        pieces = [_piece(inputs, cut, size, index, count) for index in range(count)]
        try:
            if roles := _roles(run, pieces, outputs, written):
                return Split(pieces, roles)
        except Exception as error:  # the reference does not take such a piece
            if is_out_of_memory(error):
                raise
    return None


def _cuts(inputs: Arguments, wanted: int) -> Iterator[tuple[int, Cut]]:
    """Yields guesses at which dimension of each input to cut, each with that dimension's size."""
    tensors = sorted(inputs.tensors().values(), key=lambda each: -each.numel())
    incoming, seen = [id(each) for each in inputs.parts.incoming.values()], []
    for largest in tensors[:2]:
        for dim in sorted(range(largest.dim()), key=lambda dim: -min(largest.shape[dim], wanted)):
            size, back = largest.shape[dim], dim - largest.dim()
            as_broadcast = {id(x): x.dim() + back for x in tensors if x.dim() >= -back and x.shape[back] == size}
            at_first = {id(x): x.shape.index(size) for x in tensors if size in x.shape}
            alone = {key: dim for key, dim in as_broadcast.items() if key in (id(largest), *incoming)}
            for cut in (as_broadcast, at_first, alone):
                if cut not in seen:
                    seen.append(cut)
                    yield size, cut


def _piece(inputs: Arguments, cut: Cut, size: int, index: int, count: int) -> Piece:
    start, stop = index * size // count, (index + 1) * size // count
    arguments = inputs.changed(lambda x: x.narrow(cut[id(x)], start, stop - start) if id(x) in cut else x)
    return Piece(arguments, slice(start, stop), (stop - start) / size)


def _roles(run: Run, pieces: list[Piece], outputs: Outputs, written: Collection[str]) -> dict[str, Role]:
    largest = max(outputs, key=lambda name: outputs[name].numel())
    possible: dict[str, list[Role]] = {}
    sums: dict[tuple[str, Role], torch.Tensor] = {}
    for piece in pieces:
        with checked_indices(piece.arguments, always=True):
            parts = run(piece.arguments.with_copies_of(written))
        for name, whole in outputs.items():
            part, kept = parts[name], []
            for role in possible.get(name, _conceivable(whole, part)):
                if role.dim is None and part.shape == whole.shape:
                    sums[name, role] = sums.get((name, role), 0) + role.factor(piece) * part.double()
                    kept.append(role)
                elif _agree(whole[role.window(piece)], part, role.factor(piece)):
                    kept.append(role)
            possible[name] = kept
        if not possible[largest]:
            return {}
    found = {
        name: role
        for name, roles in possible.items()
        for role in roles
        if role.dim is not None or _agree(outputs[name], sums[name, role], 1)
    }
    return found if largest in found else {}


def _conceivable(whole: torch.Tensor, part: torch.Tensor) -> list[Role]:
    if whole.dim() != part.dim():
        return []
    shorter: list[int | None] = [dim for dim in range(whole.dim()) if whole.shape[dim] != part.shape[dim]]
    if not is_inexact(whole):
        return [Role(dim, False) for dim in shorter]
    return [Role(dim, is_mean) for dim in shorter or [None] for is_mean in (True, False)]


def _agree(whole: torch.Tensor, part: torch.Tensor, factor: float) -> bool:
    """Whether `factor * part` equals `whole` within a few roundings. torch may sum in another order at another size."""
    if whole.shape != part.shape:
        return False
    if not is_inexact(whole):
        return elements.same_bits(whole, part)
    info, error, size = torch.finfo(whole.dtype), 0.0, 0.0
    for each in elements.windows(whole.shape, 2 * elements.LARGE):
        wanted = whole[each].double().nan_to_num(0, 0, 0)
        error += float(((factor * part[each].double()).nan_to_num_(0, 0, 0) - wanted).square_().sum())
        size += float(wanted.abs().clamp_(min=info.tiny).square_().sum())
    return error <= ((2 if whole.itemsize == 2 else 128) * info.eps) ** 2 * size
