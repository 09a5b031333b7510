from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kbench import kernels

from .strategies import EXAMPLES, assert_same_outcome, attempt, shapes, strided
from .support import INTERPRETING, needs_memory


@pytest.fixture
def is_all_true(backend):
    return partial(kernels.is_all_true, backend=backend)


def test_strides_are_followed(is_all_true, tensor):
    x = tensor([True, True, False, True])
    assert is_all_true(x[::2]).item() is False
    assert is_all_true(x[1::2]).item() is True


@pytest.mark.slow
def test_the_last_of_more_than_2_to_the_31_elements_counts(is_all_true, backend, device):
    needs_memory(3, backend, device)
    x = torch.ones(2**31 + 8, dtype=torch.bool, device=device)
    assert is_all_true(x)
    x[-1] = False
    assert not is_all_true(x)


def test_every_pair_of_non_zero_bytes_is_true(is_all_true, device):
    values = torch.arange(1, 256, dtype=torch.uint8, device=device)
    assert is_all_true(torch.cartesian_prod(values, values).view(torch.bool))


@pytest.mark.parametrize("start", [0, 1, 15] if INTERPRETING else range(16))
def test_each_byte_counts_and_none_beside_the_tensor(is_all_true, device, start):
    memory = torch.zeros(96, dtype=torch.bool, device=device)
    x = memory[16 + start : 16 + start + 53].fill_(True)
    assert is_all_true(x)
    for index in range(len(x)):
        x[index] = False
        assert not is_all_true(x), index
        x[index] = True


def test_a_false_is_found_in_whichever_block_it_lies(is_all_true, device):
    x = torch.ones(2**16 if INTERPRETING else 2**25 + 5, dtype=torch.bool, device=device)
    for index in range(0, len(x), len(x) // 13 // 2 * 2):
        x[index] = False
        assert not is_all_true(x), index
        assert not is_all_true(x[::2]), index
        x[index] = True
    assert is_all_true(x)


def test_a_strided_loop_past_the_index_limit_is_launched_in_pieces(is_all_true, device, launches_past_a_low_limit):
    for index in (None, 0, -2):
        x = torch.ones(2000, dtype=torch.bool, device=device)
        if index is not None:
            x[index] = False
        assert is_all_true(x[::2]).item() is (index is None)
    assert len(launches_past_a_low_limit) >= 3 * 3


def test_a_number_is_refused(is_all_true):
    with pytest.raises(TypeError, match="must be a tensor"):
        is_all_true(True)


@st.composite
def calls(draw):
    false_at = draw(st.none() | st.integers(0, 6000))

    def arrange(x):
        flat = torch.ones(x.numel(), dtype=x.dtype)
        if false_at is not None and len(flat):
            flat[-false_at % len(flat)] = False
        return flat.view(x.shape)

    dtype = draw(st.sampled_from([torch.bool] * 9 + [torch.uint8]))
    return {"input": draw(strided(draw(shapes()), dtype))._replace(arrange=arrange)}


@settings(max_examples=EXAMPLES // 2)
@given(call=calls())
def test_any_call_matches_torch(backend, device, call):
    ours = attempt(partial(kernels.is_all_true, backend=backend), call, device)
    assert_same_outcome(ours, attempt(torch._is_all_true, call, device))
