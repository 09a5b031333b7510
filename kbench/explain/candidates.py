"""Yields simpler calls than a given one. They keep its values, so that what made it fail has a chance to stay."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch

from ..calls.inputs import Inputs, place
from ..model import dtypes
from ..model.call import Call, Tensor, with_parts, with_tensors
from ..model.values import Given

Change = Callable[[torch.Tensor], torch.Tensor]

_PLAINER: list[Change] = [torch.ones_like, torch.zeros_like, torch.round, lambda x: (4 * x).round() / 4]


def pinned(call: Call, inputs: Callable[[int], Inputs]) -> Call:
    """Returns the same call with each draw's values fixed, so that cutting a tensor cuts those very values."""
    inputs = cache(inputs)

    def pin(spec: Tensor) -> Tensor:
        return replace(
            spec, arrange=None, scale=1.0, values=Given(lambda seed, draw: place(spec, inputs(draw).buffers[spec]))
        )

    return with_tensors(call, pin)


def with_fewer_options(call: Call) -> Iterator[Call]:
    for name in call.kwargs:
        yield with_parts(call, kwargs={other: each for other, each in call.kwargs.items() if other != name})


def with_plainer_layouts(call: Call) -> Iterator[Call]:
    for spec in call.tensors:
        if spec.layout != "contiguous":
            yield _swapped(call, spec, replace(spec, layout="contiguous"))


def with_smaller_shapes(call: Call) -> Iterator[Call]:
    """Yields the call with one size cut, the deepest cuts first.

    Dimensions of one size may have to agree, so they are cut together: first those that broadcast, then all.
    """
    dims = {(size, dim - len(spec.shape)) for spec in call.tensors for dim, size in enumerate(spec.shape) if size > 1}
    fixed = {size for spec in call.parts.state.values() for size in spec.shape}  # a module may have noted them
    dims = {each for each in dims if each[0] not in fixed}
    groups = [(size, position) for size, dim in sorted(dims, reverse=True) for position in (dim, None)]
    cuts = [(size, position, window) for size, position in dict.fromkeys(groups) for window in _windows(size)]
    for size, position, window in sorted(cuts, key=lambda cut: len(cut[2]) / cut[0]):
        if position is not None or sum(each == size for each, _ in dims) > 1:
            yield _cut(call, size, position, window)


def with_shorter_rows(call: Call) -> Iterator[Call]:
    """Yields the call with every last dimension cut by the same factor, as packed values and their scales need."""
    lengths = {spec.shape[-1] for spec in call.tensors if spec.shape}
    blocks = math.gcd(*lengths)
    if len(lengths) < 2 or blocks < 2 or call.parts.state:
        return

    def cut(window: range, spec: Tensor) -> Tensor:
        if not spec.shape:
            return spec
        block = spec.shape[-1] // blocks
        part = slice(block * window.start, block * window.stop)
        return replace(_changed(spec, lambda values: values[..., part]), shape=(*spec.shape[:-1], block * len(window)))

    for window in _windows(blocks):
        yield with_tensors(call, partial(cut, window))


def with_plainer_values(call: Call, seed: int, draw: int) -> Iterator[Call]:
    """Yields the call with one float tensor made ones, zeros or rounder. Integers stay, since they may be indices."""
    for spec in call.tensors:
        if spec.dtype in dtypes.FLOATS and isinstance(spec.values, Given):
            now = spec.values.take(seed, draw)
            for change in _PLAINER:
                if torch.equal(change(now).nan_to_num(), now.nan_to_num()):
                    break
                yield _swapped(call, spec, _changed(spec, change))


def _windows(size: int) -> Iterator[range]:
    """Yields the parts of a dimension to keep: one element, either half, and then ever less off the end."""
    yield from dict.fromkeys([range(1), range(size - 1, size), range(size // 2), range(size // 2, size)])
    step = size // 4
    while step:
        yield range(size - step)
        step //= 2
    if size == 3:
        yield range(2)


def _cut(call: Call, size: int, position: int | None, window: range) -> Call:
    """Returns the call with each dimension of `size` cut to `window`. A `position` from the end picks among them."""

    def is_cut(sizes: Any, dim: int) -> bool:
        return bool(sizes[dim] == size and position in (None, dim - len(sizes)))

    def shortened(sizes: Any) -> Any:
        return type(sizes)([len(window) if is_cut(sizes, dim) else each for dim, each in enumerate(sizes)])

    def cut(spec: Tensor) -> Tensor:
        part = slice(window.start, window.stop)
        index = tuple(part if is_cut(spec.shape, dim) else slice(None) for dim in range(len(spec.shape)))
        return replace(_changed(spec, lambda values: values[index]), shape=shortened(spec.shape))

    def follow(argument: Any) -> Any:
        """Cuts a shape that is passed as an argument in the same way."""
        is_shape = isinstance(argument, tuple | list) and all(type(each) is int for each in argument)
        return shortened(argument) if is_shape else argument

    kwargs = {name: follow(each) for name, each in call.kwargs.items()}
    return with_tensors(with_parts(call, args=tuple(map(follow, call.args)), kwargs=kwargs), cut)


def _changed(spec: Tensor, change: Change) -> Tensor:
    assert isinstance(spec.values, Given)
    take = partial(lambda take, seed, draw: change(take(seed, draw)), spec.values.take)
    return replace(spec, values=Given(cache(take)))


def _swapped(call: Call, old: Tensor, new: Tensor) -> Call:
    return with_tensors(call, lambda spec: new if spec is old else spec)
