"""Holds the timing rounds of many rows as one matrix: a matrix row for each result row, padded with NaN."""

from array import array
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .cells import Times

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]


def rounds_matrix(rounds: Sequence[Times], width: int = 1) -> Floats:
    """Stacks each row's rounds into a NaN-padded matrix that has at least `width` columns."""
    sizes = np.fromiter(map(len, rounds), int, len(rounds))
    packed = b"".join([each if type(each) is array else array("d", each) for each in rounds])
    return pad_rounds(np.frombuffer(packed), sizes, width)


def pad_rounds(packed: Floats, sizes: Integers, width: int = 1) -> Floats:
    """Builds a NaN-padded matrix from the concatenated rounds of all rows and the number that each row has."""
    matrix = np.full((len(sizes), sizes.max(initial=width)), np.nan)
    matrix[np.arange(matrix.shape[1]) < sizes[:, None]] = packed
    return matrix


def unpad_rounds(matrix: Floats) -> list[Times]:
    """Splits a NaN-padded matrix into each row's rounds, which is the inverse of `rounds_matrix`."""
    # Arrays take a third of the memory of tuples, and are far faster to stack again.
    packed, starts = array("d", matrix.tobytes()), np.arange(0, matrix.size, matrix.shape[1])
    return list(map(packed.__getitem__, map(slice, starts.tolist(), (starts + lengths(matrix)).tolist())))


def lengths(matrix: Floats) -> Integers:
    """Returns the number of rounds in each row of a NaN-padded matrix."""
    return np.asarray((~np.isnan(matrix)).sum(axis=1))


def ranked(matrix: Floats, *ranks: Integers) -> Floats:
    """Returns order statistics: element [k, i] is the value of rank `ranks[k][i]` in row i, where 0 is the smallest."""
    return np.take_along_axis(np.sort(matrix, axis=1), np.maximum(ranks, 0).T, axis=1).T


def medians(matrix: Floats) -> Floats:
    sizes = lengths(matrix)
    return np.asarray(ranked(matrix, (sizes - 1) // 2, sizes // 2).mean(axis=0))


def split_by(labels: Integers) -> list[Integers]:
    """Returns, for each distinct label in ascending order, the indices at which it occurs."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(labels) else []
