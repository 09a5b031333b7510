from functools import partial
from itertools import product
from math import nan

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kbench import kernels

from .conftest import backend_fixture
from .strategies import EXAMPLES, NUMBERS, assert_same_outcome, attempt, shapes, strided
from .support import DTYPES, assert_identical, noise

backend = backend_fixture(with_cuda=True)


@pytest.fixture
def search(backend):
    return partial(kernels.searchsorted, backend=backend)


def test_nans_are_probed_in_torchs_order(search, tensor):
    assert search(tensor([1.0, nan, nan]), tensor([0.0, 2.0, nan])).tolist() == [3, 3, 3]
    assert search(tensor([1.0, 2.0, 3.0]), tensor([nan])).tolist() == [3]


@pytest.mark.parametrize("right", [False, True])
@pytest.mark.parametrize("length", [1, 2, 7, 8, 21])
def test_every_number_of_trailing_nans(search, device, length, right):
    sequences = torch.arange(float(length), device=device).repeat(length + 1, 1)
    sequences[sequences >= torch.arange(length + 1, device=device)[:, None]] = nan
    values = torch.arange(-1, length + 1, 0.5, device=device).repeat(length + 1, 1)
    assert_identical(search(sequences, values, right=right), torch.searchsorted(sequences, values, right=right))


def test_a_float64_scalar_keeps_its_precision(search, tensor):
    assert search(tensor([0.1, 0.2, 0.3], dtype=torch.float64), 0.2).item() == 1


def test_signed_and_unsigned_are_promoted_as_in_torch(search, tensor):
    assert search(tensor([-3, -2, 5], dtype=torch.int8), tensor([1], dtype=torch.uint8)).tolist() == [2]


def test_a_sorter_is_range_checked(search, tensor):
    with pytest.raises(RuntimeError, match="out of range: 3"):
        search(tensor([5, 6, 7]), 6.5, sorter=tensor([0, 1, 3]))


@pytest.mark.parametrize("length", [500, 4097, 2**14, 2**14 + 1])
def test_the_first_index_out_of_range_on_either_side_is_found_anywhere(search, device, length):
    sequence = torch.arange(length, device=device)
    assert search(sequence, 7, sorter=sequence).item() == 7
    for place, index in product([0, length // 2, -1], [-1, length, 2**32, -(2**63)]):
        sorter = sequence.clone()
        sorter[place] = index
        with pytest.raises(RuntimeError, match=f"out of range: {index}$"):
            search(sequence, 7, sorter=sorter)


def test_a_strided_out_is_written_and_nothing_beside_it(search, tensor):
    b = tensor([[9, 9]] * 3)
    search(tensor([10, 20, 30]), tensor([15, 25, 35]), out=b[:, 0])
    assert b.tolist() == [[1, 9], [2, 9], [3, 9]]


def test_transposed_values_keep_their_places(search, tensor):
    assert search(tensor([1.0, 3.0]), tensor([[0.0, 2.0], [4.0, 1.0]]).t()).tolist() == [[0, 2], [1, 0]]


@pytest.mark.parametrize("count", [5, 3000])
def test_out_may_be_the_sequence_itself(search, device, count):
    sequence, values = noise(3000, torch.int64, device).sort().values, noise(count, torch.int64, device, seed=1)
    expected = torch.searchsorted(sequence, values)
    with pytest.warns(UserWarning, match="resized") if count != 3000 else torch.no_grad():
        assert_identical(search(sequence, values, out=sequence), expected)


def test_an_unsorted_sequence_gives_an_index_in_range(search, device):
    found = search(noise((9, 37), torch.float32, device), noise((9, 200), torch.float32, device, seed=1))
    assert 0 <= found.min() <= found.max() <= 37


def test_64_bit_indices_find_the_same(search, backend, device, monkeypatch, new_plans):
    if backend in ("cpu", "cuda"):
        pytest.skip("the C++ has its case in the full suite")
    monkeypatch.setattr("kbench.kernels._shared.loop.MAX_INDEX_ELEMENTS", 1)
    unsorted = noise((3, 900), torch.float32, device)
    for count in (2, 700):
        arguments = unsorted, noise((3, count), torch.float32, device, seed=1)
        sorter = unsorted.argsort()
        assert_identical(search(*arguments, sorter=sorter), torch.searchsorted(*arguments, sorter=sorter))


@pytest.mark.parametrize("option", [{"right": 1}, {"out_int32": None}, {"side": 0}, {"sorter": [0]}])
def test_an_option_of_the_wrong_type_is_named(search, tensor, option):
    with pytest.raises(TypeError, match=next(iter(option))):
        search(tensor([1]), 1, **option)


@st.composite
def calls(draw):
    dtypes = st.sampled_from([draw(st.sampled_from(DTYPES))] * 9 + DTYPES + [torch.bool])
    batch = draw(st.sampled_from([(), (), (), (3,), (1,), (2, 5), (0,)]))
    sequence_shape = batch + draw(shapes(1, 1))
    shape = batch + draw(shapes(1, 1)) if batch and draw(st.integers(0, 9)) else draw(shapes(0, 3))
    coarse = draw(st.booleans())  # few distinct values, so that there are ties

    def values(x):
        return x.float().nan_to_num().remainder(7).floor() if coarse else x

    sequence = draw(strided(sequence_shape, draw(dtypes)))
    call = {
        "sorted_sequence": sequence._replace(arrange=lambda x: values(x).to(x.dtype).sort().values),
        "input": draw(NUMBERS)
        if draw(st.integers(0, 2)) == 2
        else draw(strided(shape, draw(dtypes)))._replace(arrange=values),
        "out_int32": draw(st.booleans()),
        **draw(
            st.sampled_from([{}, {"right": True}, {"side": "right"}, {"side": "left"}, {"side": "left", "right": True}])
        ),
    }
    if draw(st.integers(0, 3)) == 3:  # the sequence reversed, and a sorter that undoes it
        call["sorted_sequence"] = sequence._replace(arrange=lambda x: values(x).to(x.dtype).sort().values.flip(-1))
        slip = draw(st.sampled_from([0] * 6 + [1, -1]))
        backwards = torch.arange(sequence_shape[-1]).flip(0) + slip
        call["sorter"] = draw(strided(sequence_shape, torch.int64, may_expand=False))._replace(
            arrange=lambda x: backwards.expand(x.shape)
        )
    if out_shape := draw(st.sampled_from([None, None, shape, (0,)])):
        out_dtype = torch.int32 if call["out_int32"] != (draw(st.integers(0, 9)) == 9) else torch.int64
        call["out"] = draw(strided(out_shape, out_dtype, may_expand=False))
    return call


@settings(max_examples=EXAMPLES)
@given(call=calls())
def test_any_call_matches_torch(backend, device, call):
    def with_torch(sorted_sequence, input, **options):
        return torch.searchsorted(sorted_sequence, input, **options)

    ours = attempt(partial(kernels.searchsorted, backend=backend), call, device)
    assert_same_outcome(ours, attempt(with_torch, call, device))
