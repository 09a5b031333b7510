"""A first call goes through Python and later ones through the fast path, so each call is made in both ways."""

from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kbench import kernels
from kbench.kernels._shared import fast_path

from .strategies import EXAMPLES, NUMBERS, assert_same_outcome, attempt, shapes, strided
from .support import DTYPES

ANY_DTYPE = st.sampled_from(DTYPES)


@st.composite
def operands(draw, *kinds, min_size=0, max_size=3):
    shape = draw(shapes(min_size, max_size))
    return [draw(strided(shape, draw(each))) for each in kinds]


def named(names, tensors, **others):
    return st.builds(lambda x, y: dict(zip(names, x, strict=True)) | y, tensors, st.fixed_dictionaries(others))


WITH_COMPLEX = st.sampled_from([*DTYPES, torch.complex64, torch.complex128])
INT32, INT64 = st.just(torch.int32), st.just(torch.int64)
CALLS = {
    "sub": named(["input", "other"], operands(WITH_COMPLEX, WITH_COMPLEX), alpha=st.sampled_from([1, 2]))
    | named(["input", "other", "out"], operands(ANY_DTYPE, ANY_DTYPE, WITH_COMPLEX))
    | named(["input"], operands(WITH_COMPLEX), other=NUMBERS),
    "sub_": named(["input", "other"], operands(WITH_COMPLEX, WITH_COMPLEX)),
    "sub_tile": named(["src"], operands(ANY_DTYPE, min_size=2, max_size=2), scalar=NUMBERS),
    "add_constant": named(["src"], operands(INT32), constant=st.just(7))
    | named(["src", "out"], operands(INT32, INT32), constant=st.just(7)),
    "searchsorted": named(["sorted_sequence", "input"], operands(ANY_DTYPE, ANY_DTYPE, min_size=1), right=st.booleans())
    | named(["sorted_sequence", "input", "out"], operands(ANY_DTYPE, ANY_DTYPE, INT64, min_size=1)),
    "is_all_true": named(["input"], operands(st.just(torch.bool))),
}
KEYWORDS = ("alpha", "right")
LAZY = [lambda x: x, torch._neg_view, torch.conj]


@pytest.mark.parametrize("name", CALLS)
@settings(max_examples=EXAMPLES // 3)
@given(data=st.data())
def test_the_fast_path_does_what_python_does(backend, device, name, data):
    arguments = data.draw(CALLS[name])
    views = {each: data.draw(st.sampled_from(LAZY[: 1 if name == "is_all_true" else 3])) for each in arguments}

    def call(out=None, **given):
        lazy = [views[each](x) if torch.is_tensor(x) else x for each, x in given.items() if each not in KEYWORDS]
        keywords = {each: x for each, x in given.items() if each in KEYWORDS}
        if out is None:
            return getattr(kernels, name)(*lazy, **keywords, backend=backend)
        getattr(kernels, name)(*lazy, **keywords, out=views["out"](out), backend=backend)
        return out

    with mock.patch.object(fast_path.FastPath, "__getattribute__", declining):
        in_python = attempt(call, arguments, device)
    for _ in range(2):
        assert_same_outcome(attempt(call, arguments, device), in_python)


def declining(path, name):
    return fast_path.decline if name == "call" else object.__getattribute__(path, name)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int8], ids=str)
def test_a_negative_view_that_needs_a_cast_keeps_its_sign(backend, device, dtype):
    keys, values = torch.tensor([-5.0, 0, 5], device=device), torch.tensor([-10, 10], dtype=dtype, device=device)
    for _ in range(3):
        assert kernels.searchsorted(keys, torch._neg_view(values), backend=backend).tolist() == [3, 0]
