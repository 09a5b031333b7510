import itertools
from operator import eq, ge, gt, le, lt, ne

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kbench.kernels._shared import scalars
from kbench.kernels._shared.elementwise import plan_loop
from kbench.kernels._shared.form import elementwise_form
from kbench.kernels._shared.loop import Path, Traversal, collapse, split
from kbench.kernels._shared.sizes import Size, as_sizes
from kbench.kernels._shared.strides import reach
from kbench.kernels._shared.words import Part, word_of

from .support import DTYPES, same_values

empty = torch.empty


@pytest.mark.parametrize(
    ("input", "other", "path", "sizes"),
    [
        (empty(4, 5, 6), empty(4, 5, 6), Path.FLAT, (120,)),
        (empty(4, 5).t(), empty(4, 5).t(), Path.FLAT, (20,)),
        (empty(4, 1, 6), 2, Path.FLAT, (24,)),
        (empty(()), empty(()), Path.FLAT, (1,)),
        (empty(4, 5, 6), empty(4, 5, 1), Path.ROWS, (6, 20)),
        (empty(4, 12)[:, :6], empty(4, 6), Path.ROWS, (6, 4)),
        (empty(16, 20), empty(20, 16).t(), Path.TILED, (20, 16)),
        (empty(2, 32, 4, 5), empty(2, 4, 5, 32).permute(0, 3, 1, 2), Path.TILED, (20, 32, 2)),
        (empty(15, 20), empty(20, 15).t(), Path.GENERAL, (20, 15)),
        (empty(6), empty(12)[::2], Path.GENERAL, (6,)),
    ],
)
def test_dimensions_collapse_to_the_expected_path(input, other, path, sizes):
    loop = plan_loop(elementwise_form((input, other), None, torch.float32), (input, other))
    found = Traversal.of(as_sizes(loop.as_sizes()), 3)
    assert (found.path, found.sizes) == (path, sizes)


def offsets(sizes, operands, starts):
    return [
        tuple(start + sum(map(int.__mul__, index, strides)) for strides, start in zip(operands, starts, strict=True))
        for index in itertools.product(*map(range, sizes))
    ]


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(1, 40), st.integers(0, 40)), max_size=4), st.integers(1, 99))
def test_the_pieces_of_a_loop_visit_each_element_once(dims, limit):
    shape, *operands = zip(*dims, strict=True) if dims else ((), (), ())
    visited = []
    for starts, piece in split(collapse(shape, operands), limit):
        assert max(piece.numel, *(reach(piece.sizes, strides) for strides in piece.strides)) <= limit
        visited += offsets(piece.sizes, piece.strides, starts)
    assert sorted(visited) == sorted(offsets(shape, operands, (0, 0)))


@given(st.integers(1, 2**30), st.integers(0, 2**31 - 1))
def test_multiplying_and_shifting_divides(divisor, index):
    multiplier, shift = (word_of(Size(divisor), part).value() for part in (Part.MULTIPLIER, Part.SHIFT))
    assert ((index * multiplier >> 32) + index) % 2**32 >> shift == index // divisor


@given(
    st.one_of(
        st.floats(),
        st.floats(-70000, 70000),
        st.integers(-(2**63), 2**63 - 1),
        st.sampled_from([65519.999, 65520.0, 2049.0000001, 3.4028235677973366e38, 2**60 + 2**36 + 1]),
    ),
    st.sampled_from(DTYPES),
)
def test_a_scalar_is_cast_as_torch_casts_it(value, dtype):
    if isinstance(value, float) and not dtype.is_floating_point:
        dtype = torch.float16
    wide = torch.float64 if dtype.is_floating_point else torch.int64
    expected = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else torch.int64).to(dtype)
    got = torch.tensor(scalars.cast(value, dtype), dtype=wide)
    assert same_values(got, expected.to(wide)) if dtype.is_floating_point else got.to(dtype) == expected


@given(st.integers(0, 99), st.integers(0, 99), st.integers(0, 99), st.integers(1, 8))
def test_a_size_that_passes_the_guards_gives_the_same_answers(planned, other, bound, unit):
    questions = [
        *(lambda size, compare=compare: compare(size.per(unit), bound) for compare in (lt, le, eq, ne, ge, gt)),
        *(bool, int, Size.next_power_of_two, lambda size: size.is_multiple_of(unit)),
    ]
    for ask in questions:
        answer, guard = ask(size := Size(planned, 0)), size.guard
        for value in (planned, other):
            multiples_agree = all((value % factor == 0) == said for factor, said in guard.multiples.items())
            passes = guard.minimum <= value <= guard.maximum and multiples_agree
            assert ask(Size(value, 0)) == answer if passes else value != planned
