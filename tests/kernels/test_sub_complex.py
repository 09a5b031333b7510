"""sub of complex tensors."""

import math
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kbench import kernels

from .strategies import EXAMPLES, assert_same_outcome, attempt, shapes, strided
from .support import assert_identical, noise

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf")

COMPLEX = [torch.complex32, torch.complex64, torch.complex128]
EXACT = [1, -1, 2, 0.5, 1j, -4j, 1 + 0j]  # products with these are not rounded


@st.composite
def calls(draw):
    shape, main = draw(shapes(max_size=3)), draw(st.sampled_from(COMPLEX))
    dtypes = st.sampled_from([main] * 8 + COMPLEX + [torch.float16, torch.float64, torch.int32, torch.bool])
    cut = tuple(draw(st.sampled_from([n, n, 1])) for n in shape)[draw(st.integers(0, len(shape))) :]
    other = draw(st.one_of(*[strided(cut, draw(dtypes))] * 3, st.sampled_from([3, 0.1, 1.7 - 0.3j, 1e39j])))
    input, other = draw(st.permutations([draw(strided(shape, draw(dtypes))), other]))
    out = draw(st.sampled_from([None, None, "input", shape, (0,)]))
    if isinstance(out, tuple):
        out = draw(strided(out, draw(dtypes), may_expand=False))
    return {"input": input, "other": other, "alpha": draw(st.sampled_from([*EXACT, True, 2.0**128 * 1j])), "out": out}


@settings(max_examples=EXAMPLES // 2)
@given(call=calls())
def test_any_call_matches_torch(backend, device, call):
    theirs = attempt(lambda input, other, **options: torch.sub(input, other, **options), call, device)
    assert_same_outcome(attempt(partial(kernels.sub, backend=backend), call, device), theirs)


@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
def test_infinities_nans_and_zeros_go_through_a_whole_product(backend, tensor, dtype):
    parts = [0.0, -0.0, 1.0, math.inf, -math.inf, math.nan]
    x = tensor([complex(real, imaginary) for real in parts for imaginary in parts]).to(dtype)
    for alpha in [*EXACT, 0]:
        ours = kernels.sub(x[:, None], x, alpha=alpha, backend=backend)
        assert_identical(ours, torch.sub(x[:, None], x, alpha=alpha))


@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
@pytest.mark.parametrize("alpha", [0.3, 0.3 - 1.7j])
def test_any_alpha(backend, device, dtype, alpha):
    """On a CPU, and for complex32, torch's vector loop and its other one fuse the product in different ways."""
    x, y = noise(4096, dtype, device), noise(4096, dtype, device, seed=1)
    ours, theirs = kernels.sub(x, y, alpha=alpha, backend=backend), torch.sub(x, y, alpha=alpha)
    if device == "cuda" and dtype is not torch.complex32:
        assert_identical(ours, theirs)
    else:
        error = (ours.cdouble() - theirs.cdouble()).abs()
        assert (error <= 3 * torch.finfo(dtype).eps * (x.cdouble().abs() + abs(alpha) * y.cdouble().abs())).all()


def test_conjugate_views_are_read_and_written_as_their_values(backend, device):
    x, y = noise((5, 7), torch.complex64, device), noise(7, torch.complex64, device, seed=1)
    for _ in range(2):
        for a, b in ((x, y), (x.conj(), y), (x, y.conj()), (x.conj().imag, y)):
            assert_identical(kernels.sub(a, b, alpha=2j, backend=backend), torch.sub(a, b, alpha=2j))
        ours, theirs = x.clone(), x.clone()
        kernels.sub_(ours.conj(), y, alpha=1j, backend=backend)
        theirs.conj().sub_(y, alpha=1j)
        assert_identical(ours, theirs)


def test_each_number_counts_in_a_repeated_call(backend, device):
    x = noise(70, torch.complex64, device)
    for number, alpha in ((1j, 2j), (3 + 1j, 2j), (3 + 1j, -1j), (torch.tensor(2 - 1j), 1j), (torch.tensor(5j), 1j)):
        assert_identical(kernels.sub(x, number, alpha=alpha, backend=backend), torch.sub(x, number, alpha=alpha))


def test_a_loop_past_the_index_limit_is_launched_in_pieces(backend, device, launches_past_a_low_limit):
    x = noise((40, 50), torch.complex64, device)
    assert_identical(kernels.sub(x, x[:, :1], backend=backend), x - x[:, :1])
    assert len(launches_past_a_low_limit) > 1
