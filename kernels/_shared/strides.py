"""Stride arithmetic, including the strides that torch gives an elementwise result.

While torch traces, sizes are symbols. So the functions that decide a result's form take those too, and are not cached.
"""

from collections.abc import Sequence
from functools import cmp_to_key, lru_cache
from operator import eq
from typing import Any, NamedTuple

import torch

from .._compat.torch_internals import require_or_assume

Dims = tuple[int, ...]

_CHANNELS_LAST = (1, 3, 2, 0)


class Geometry(NamedTuple):
    shape: Dims
    strides: Dims


def holds(condition: Any) -> bool:
    """Whether a condition on sizes is true. A symbolic one that depends on data counts as false."""
    if type(condition) is bool:
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    return guard_or_false(condition)


def same(left: Dims, right: Dims) -> bool:
    """Whether two shapes or two sets of strides are equal. They may hold symbolic sizes."""
    return left is right or (len(left) == len(right) and all(map(holds, map(eq, left, right))))


def is_empty(shape: Dims) -> bool:
    return any(holds(size == 0) for size in shape)


@lru_cache(maxsize=4096)
def reach(shape: Dims, strides: Dims) -> int:
    """Returns the number of elements of storage from a tensor's first element to its last, inclusive."""
    if 0 in shape:
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def is_dense(shape: Dims, strides: Dims) -> bool:
    """Whether the elements fill one block of memory, in any order of dimensions."""

    def compare(dim: int, other: int) -> int:
        return -1 if holds(strides[dim] < strides[other]) else 0

    order = sorted(range(len(shape)), key=cmp_to_key(compare))
    return is_empty(shape) or _is_packed(Geometry(shape, strides), order)


def broadcast_shape(result: Dims, *others: Dims) -> Dims:
    for shape in others:
        if shape and not same(shape, result):
            rank = max(len(result), len(shape))
            result = tuple(map(_broadcast_size, range(rank), _pad(result, rank, 1), _pad(shape, rank, 1)))
    return result


def _broadcast_size(dim: int, left: int, right: int) -> int:
    if holds(left == 1):
        return right
    if not (holds(right == 1) or holds(left == right)):
        sizes = f"The size of tensor a ({left}) must match the size of tensor b ({right})"
        require_or_assume(left == right, lambda: f"{sizes} at non-singleton dimension {dim}")
    return left


def broadcast_strides(operand: Geometry, shape: Dims) -> Dims:
    if same(operand.shape, shape):
        return operand.strides
    sizes, strides = _pad(operand.shape, len(shape), 1), _pad(operand.strides, len(shape), 0)
    return tuple(stride if holds(own == size) else 0 for own, size, stride in zip(sizes, shape, strides, strict=True))


def copy_geometry(source: Geometry) -> Geometry:
    """Returns the shape and strides that `source.clone()` has."""
    if is_dense(*source):
        return source
    return Geometry(source.shape, _packed(source.shape, _order(source.shape, [source.strides])))


def contiguous_strides(shape: Dims) -> Dims:
    sizes: list[Any] = [size or 1 if type(size) is int else torch.sym_max(size, 1) for size in shape]
    return _packed(tuple(sizes), range(len(shape))[::-1])


def result_strides(shape: Dims, inputs: Sequence[Geometry]) -> Dims:
    """Returns the strides that torch gives an elementwise result, even for dimensions of size 0 or 1."""
    row_major, first, contiguous = tuple(reversed(range(len(shape)))), inputs[0], contiguous_strides(shape)
    if all(same(operand.shape, shape) for operand in inputs):
        if all(same(x.strides, contiguous) or _is_packed(x, row_major) for x in inputs) or is_empty(shape):
            return contiguous
        if len(shape) == 4 and all(_is_packed(operand, _CHANNELS_LAST) for operand in inputs):
            return _packed(shape, _CHANNELS_LAST)
        if all(same(operand.strides, first.strides) for operand in inputs) and is_dense(*first):
            return first.strides
    order = _order(shape, [broadcast_strides(operand, shape) for operand in inputs])
    return contiguous if order == row_major else _packed(shape, order)


def _pad(dims: Dims, rank: int, fill: int) -> Dims:
    return (fill,) * (rank - len(dims)) + tuple(dims)


def _packed(shape: Dims, order: Sequence[int]) -> Dims:
    """Returns strides that leave no gaps. `order` lists the dimensions, fastest first."""
    strides, step = [0] * len(shape), 1
    for dim in order:
        strides[dim] = step
        step *= shape[dim]
    return tuple(strides)


def _is_packed(operand: Geometry, order: Sequence[int]) -> bool:
    packed = _packed(operand.shape, order)
    return all(holds(own == want) or holds(size == 1) for size, own, want in zip(*operand, packed, strict=True))


def _order(shape: Dims, operands: Sequence[Dims]) -> Dims:
    """Returns the dimensions, fastest first, as TensorIterator sorts them: earlier operands' strides decide first."""

    def is_slower(dim: int, other: int) -> bool | None:
        for strides in operands:
            if not (holds(strides[dim] == 0) or holds(strides[other] == 0)):
                if not holds(strides[dim] == strides[other]):
                    return holds(strides[dim] > strides[other])
                if holds(shape[dim] > shape[other]):
                    return True
        return None

    # The relation is no total order, so only an insertion sort that skips ties lands where torch does.
    order = list(reversed(range(len(shape))))
    for moving in range(1, len(order)):
        for earlier in reversed(range(moving)):
            verdict = is_slower(order[earlier], order[moving])
            if verdict:
                order[earlier], order[moving] = order[moving], order[earlier]
                moving = earlier
            elif verdict is False:
                break
    return tuple(order)
