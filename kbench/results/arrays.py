"""The rounds of many rows as one matrix, padded with NaN."""

from array import array
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .schema import Times

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]


def rounds_matrix(rounds: Sequence[Times], width: int = 1) -> Floats:
    """At least `width` wide."""
    sizes = np.fromiter(map(len, rounds), int, len(rounds))
    packed = b"".join([each if type(each) is array else array("d", each) for each in rounds])
    return padded(np.frombuffer(packed), sizes, width)


def padded(packed: Floats, sizes: Integers, width: int = 1) -> Floats:
    """From the rounds of all rows end to end, and how many each row has."""
    matrix = np.full((len(sizes), sizes.max(initial=width)), np.nan)
    matrix[np.arange(matrix.shape[1]) < sizes[:, None]] = packed
    return matrix


def rounds_of(matrix: Floats) -> list[Times]:
    """The inverse of `rounds_matrix`. Arrays take a third of the memory of tuples, and go back far faster."""
    packed, starts = array("d", matrix.tobytes()), np.arange(0, matrix.size, matrix.shape[1])
    return list(map(packed.__getitem__, map(slice, starts.tolist(), (starts + lengths(matrix)).tolist())))


def lengths(matrix: Floats) -> Integers:
    return np.asarray((~np.isnan(matrix)).sum(axis=1))


def ranked(matrix: Floats, *ranks: Integers) -> Floats:
    """For each of `ranks`, every row's value of that rank."""
    return np.take_along_axis(np.sort(matrix, axis=1), np.maximum(ranks, 0).T, axis=1).T


def medians(matrix: Floats) -> Floats:
    sizes = lengths(matrix)
    return np.asarray(ranked(matrix, (sizes - 1) // 2, sizes // 2).mean(axis=0))


def split_by(labels: Integers) -> list[Integers]:
    """The indices of each label."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(labels) else []
