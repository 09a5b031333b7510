"""Stride arithmetic, including the strides that torch gives an elementwise result."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

Dims = tuple[int, ...]

_CHANNELS_LAST = (1, 3, 2, 0)


class Geometry(NamedTuple):
    shape: Dims
    strides: Dims


@lru_cache(maxsize=4096)
def reach(shape: Dims, strides: Dims) -> int:
    """Elements from the first to just past the last."""
    if 0 in shape:
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


@lru_cache(maxsize=4096)
def is_dense(shape: Dims, strides: Dims) -> bool:
    """Whether the elements fill one block of memory, in any order of dimensions."""
    order = sorted(range(len(shape)), key=strides.__getitem__)
    return 0 in shape or _is_packed(Geometry(shape, strides), order)


def broadcast_shape(shapes: Iterable[Dims]) -> Dims:
    result: Dims = ()
    for shape in shapes:
        rank = max(len(result), len(shape))
        pairs = list(zip(_pad(result, rank, 1), _pad(shape, rank, 1), strict=True))
        for dim, (left, right) in enumerate(pairs):
            if left != right and 1 not in (left, right):
                raise RuntimeError(
                    f"The size of tensor a ({left}) must match the size of tensor b ({right}) "
                    f"at non-singleton dimension {dim}"
                )
        result = tuple(right if left == 1 else left for left, right in pairs)
    return result


def broadcast_strides(operand: Geometry, shape: Dims) -> Dims:
    sizes, strides = _pad(operand.shape, len(shape), 1), _pad(operand.strides, len(shape), 0)
    return tuple(stride if own == size else 0 for own, size, stride in zip(sizes, shape, strides, strict=True))


def copy_geometry(source: Geometry) -> Geometry:
    """The geometry of `source.clone()`."""
    if is_dense(*source):
        return source
    return Geometry(source.shape, _packed(source.shape, _order(source.shape, [source.strides])))


def result_strides(shape: Dims, inputs: Sequence[Geometry]) -> Dims:
    """The strides that torch chooses, down to those of dimensions with one element or none."""
    row_major = tuple(reversed(range(len(shape))))
    contiguous = _packed(tuple(max(size, 1) for size in shape), row_major)
    if all(operand.shape == shape for operand in inputs):
        if 0 in shape or all(_is_packed(operand, row_major) for operand in inputs):
            return contiguous
        if len(shape) == 4 and all(_is_packed(operand, _CHANNELS_LAST) for operand in inputs):
            return _packed(shape, _CHANNELS_LAST)
        if len(set(inputs)) == 1 and is_dense(*inputs[0]):
            return inputs[0].strides
    order = _order(shape, [broadcast_strides(operand, shape) for operand in inputs])
    return contiguous if order == row_major else _packed(shape, order)


def _pad(dims: Dims, rank: int, fill: int) -> Dims:
    return (fill,) * (rank - len(dims)) + tuple(dims)


def _packed(shape: Dims, order: Sequence[int]) -> Dims:
    """Strides that leave no gaps, with `order` naming the dimensions fastest first."""
    strides, step = [0] * len(shape), 1
    for dim in order:
        strides[dim] = step
        step *= shape[dim]
    return tuple(strides)


def _is_packed(operand: Geometry, order: Sequence[int]) -> bool:
    packed = _packed(operand.shape, order)
    return all(size == 1 or own == want for size, own, want in zip(*operand, packed, strict=True))


def _order(shape: Dims, operands: Sequence[Dims]) -> Dims:
    """Dimensions fastest first. The first operand with an opinion on a pair decides it."""

    def is_slower(dim: int, other: int) -> bool | None:
        for strides in operands:
            if strides[dim] and strides[other]:
                if strides[dim] != strides[other]:
                    return strides[dim] > strides[other]
                if shape[dim] > shape[other]:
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
