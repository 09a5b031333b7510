import math
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kbench import kernels

from .strategies import EXAMPLES, NUMBERS, assert_same_outcome, attempt, shapes, strided
from .support import DTYPES


@pytest.fixture
def sub_tile(backend):
    return partial(kernels.sub_tile, backend=backend)


def test_an_integer_never_passes_through_a_float(sub_tile, tensor):
    assert sub_tile(tensor([[0]], dtype=torch.int32), 16777217).tolist() == [[-16777217]]
    assert sub_tile(tensor([[0]], dtype=torch.uint64), 2**63 + 1).tolist() == [[2**63 - 1]]


def test_the_scalar_is_cast_first_on_every_device(sub_tile, tensor):
    assert sub_tile(tensor([[1.703125]], dtype=torch.bfloat16), 1.7).item() == 0
    assert sub_tile(tensor([[5]], dtype=torch.int8), -2.9).item() == 7


def test_only_the_valid_region_is_written(sub_tile, tensor):
    out = tensor([[9] * 4] * 3)
    assert sub_tile(tensor([[1, 2, 3], [4, 5, 6]]), 1, valid=(1, 2), out=out) is out
    assert out.tolist() == [[0, 1, 9, 9], [9] * 4, [9] * 4]


def test_tiles_that_overlap_read_the_old_values(sub_tile, tensor):
    x = tensor([[1, 2, 4], [8, 16, 32]])
    sub_tile(x[:, :2], 1, out=x[:, 1:])
    assert x.tolist() == [[1, 0, 1], [8, 7, 15]]


@pytest.mark.parametrize("valid", [3, (1,), (1, 1, 1), (1.0, 1), "12"])
def test_valid_must_be_two_integers(sub_tile, tensor, valid):
    with pytest.raises(TypeError, match="two integers"):
        sub_tile(tensor([[1]]), 1, valid=valid)


def with_numpy(src, scalar, valid, out=None):
    """NumPy for every integer type, and torch on the CPU for floats."""
    if isinstance(scalar, int) and not -(2**63) <= scalar < 2**64:
        raise OverflowError
    rows, columns = valid or src.shape
    out = src.new_empty(rows, columns) if out is None else out
    if any(rows > tile.shape[0] or columns > tile.shape[1] for tile in (src, out)):
        raise RuntimeError
    region = src[:rows, :columns].cpu()
    if src.is_floating_point():
        difference = region - (int(scalar) if isinstance(scalar, bool) else scalar)
    elif not math.isfinite(scalar):
        raise RuntimeError
    else:
        difference = torch.from_numpy(region.numpy() - np.uint64(int(scalar) % 2**64).astype(region.numpy().dtype))
    out[:rows, :columns] = difference
    return out


@st.composite
def calls(draw):
    dtype = draw(st.sampled_from([*DTYPES, torch.uint16, torch.uint32, torch.uint64]))
    shape = draw(shapes(2, 2))
    valid = draw(st.none() | st.tuples(*(st.integers(0, size + 1) for size in shape)))
    roomy = tuple(size + draw(st.sampled_from([0, 0, 1, 16])) for size in valid or shape)
    out = draw(st.sampled_from([None, "src", roomy]))
    return {
        "src": draw(strided(shape, dtype, may_expand=out != "src")),
        "scalar": draw(NUMBERS),
        "valid": valid,
        "out": draw(strided(out, dtype, may_expand=False)) if out == roomy else out,
    }


@settings(max_examples=EXAMPLES // 2)
@given(call=calls())
def test_any_call_matches_numpy(backend, device, call):
    ours = attempt(partial(kernels.sub_tile, backend=backend), call, device)
    assert_same_outcome(ours, attempt(with_numpy, call, device))
