"""What sub promises beyond the case tables."""

import math
from functools import partial

import numpy as np
import pytest
import torch

from kbench import kernels

from .support import DTYPES, INTERPRETING, assert_identical, needs_memory, noise


@pytest.fixture
def sub(backend):
    return partial(kernels.sub, backend=backend)


@pytest.fixture
def sub_(backend):
    return partial(kernels.sub_, backend=backend)


def test_a_float64_scalar_keeps_its_precision(sub, tensor):
    assert sub(tensor([1.0], dtype=torch.float64), 0.1).item() == 0.9


def test_integer_scalars_never_pass_through_a_float(sub, tensor):
    assert sub(tensor([0]), 2**31, alpha=2).item() == -4294967296
    assert sub(tensor([0]), 2**53 + 1).item() == -(2**53) - 1
    assert sub(tensor([0], dtype=torch.int32), 16777217).item() == -16777217


def test_a_scalar_wraps(sub, tensor):
    assert sub(tensor([1], dtype=torch.int8), 300).item() == -43


def test_only_the_cpu_rounds_a_scalar_to_bfloat16(sub, tensor, device):
    expected = 0.0 if device == "cpu" else torch.tensor(1.703125 - 1.7).bfloat16().item()
    assert sub(tensor([1.703125], dtype=torch.bfloat16), 1.7).item() == expected


def test_bfloat16_is_not_subtracted_as_raw_bits(sub, tensor):
    x = tensor([3.0, 1.0], dtype=torch.bfloat16)
    assert sub(x, x.flip(0)).tolist() == [2, -2]


def test_an_empty_row_broadcasts(sub, device):
    assert sub(torch.empty(2, 0, device=device), torch.empty(2, 1, device=device)).shape == (2, 0)


def test_a_float_is_not_written_into_integers(sub_, tensor):
    with pytest.raises(RuntimeError, match="can't be cast"):
        sub_(tensor([5], dtype=torch.int32), tensor([1.5]))


def test_a_partial_overlap_is_refused_before_any_write(sub_, tensor):
    x = tensor([1.0, 2.0, 4.0])
    with pytest.raises(RuntimeError, match="single memory location"):
        sub_(x[1:], x[:-1])
    assert x.tolist() == [1, 2, 4]


@pytest.mark.parametrize("other", [lambda x: x[:, :1], lambda x: x[:1].expand_as(x), lambda x: x.t()[::2].t()[:, :1]])
def test_an_overlap_that_torch_lets_through_reads_the_old_values(sub_, device, other):
    x = noise((40, 300), torch.float32, device)
    expected = x - other(x)
    assert_identical(sub_(x, other(x)), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_every_16_bit_float_survives(sub, device, dtype):
    x = torch.arange(-(2**15), 2**15, device=device).short().view(dtype)
    for other in (0, x.roll(3), x.flip(0)):
        assert_identical(sub(x, other), torch.sub(x, other))


@pytest.mark.parametrize("dtype", DTYPES[1:6:2], ids=str)
def test_transposes_of_several_tiles_with_ragged_edges(sub, device, dtype):
    x, y = noise((2, 131, 261), dtype, device), noise((2, 261, 131), dtype, device, seed=1).mT
    assert_identical(sub(x, y), x - y)
    assert_identical(sub(y, y, alpha=2, out=torch.empty_like(x)), (-y).contiguous())


@pytest.mark.slow
def test_the_last_of_more_than_2_to_the_31_elements_counts(sub_, backend, device):
    needs_memory(3, backend, device)
    x = torch.zeros(2**31 + 8, dtype=torch.uint8, device=device)
    x[-1] = 9
    sub_(x, 2)
    assert x[-8:].tolist() == [254] * 7 + [7]
    lowest, highest = x[:-8].view(torch.int64).aminmax()  # eight bytes at a time
    assert torch.stack([lowest, highest]).view(torch.uint8).tolist() == [254] * 16


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_float64_near_a_tie_is_narrowed_as_this_torch_does(sub, device, dtype):
    """Rounding by way of fp32 makes these ties, and torch stopped doing so in 2.16."""
    steps = torch.arange(-(2**15), 2**15, 37, device=device).short()
    ties = (steps.view(dtype).double() + (steps + 1).view(dtype).double()) / 2
    near = torch.cat([ties * (1 - 2**-40), ties, ties * (1 + 2**-40), ties * 1e300, ties * 1e-300])
    assert_identical(sub(near, 0, out=torch.empty_like(near, dtype=dtype)), (near - 0).to(dtype))
    x = torch.tensor([0, 1], dtype=dtype, device=device)
    for value in (257.000000001, 258.999999999, 2049.0000001, -2050.9999999):
        for other in (value, torch.tensor(value, dtype=torch.float64, device=device)):
            assert_identical(sub(x, other), torch.sub(x, other))
        assert_identical(sub(x, x.flip(0), alpha=value), torch.sub(x, x.flip(0), alpha=value))


@pytest.mark.parametrize("alpha", [0, 0.0, -0.0, -(2**63), 2**63, 2**63 + 5, 2**64 - 1, 2**60 + 2**36 + 1])
def test_alpha_is_negated_as_this_torch_does(sub, tensor, alpha):
    x = tensor([-0.0, 0.0])
    assert_identical(sub(x, 1, alpha=alpha), torch.sub(x, 1, alpha=alpha))


def test_many_dimensions_that_do_not_collapse(sub, device):
    x = noise((2,) * 11, torch.int32, device)
    y = x.permute(*reversed(range(11)))
    assert_identical(sub(x, y), x - y)


def test_numpy_scalars_and_a_tensor_alpha(sub, tensor):
    x = tensor([1, 2])
    for other, alpha in [(np.float32(0.5), 1), (np.int8(3), np.int64(2)), (1, torch.tensor(4))]:
        assert_identical(sub(x, other, alpha=alpha), torch.sub(x, other, alpha=alpha))


def test_the_default_dtype_is_read_at_each_call(sub, tensor):
    assert sub(tensor([1]), 0.5).dtype is torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert sub(tensor([1]), 0.5).dtype is torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_negative_bit_views_are_read_and_written_as_their_values(sub, sub_, tensor):
    x = tensor([1.0, 2.0])
    assert sub(torch._neg_view(x), 1).tolist() == [-2, -3]
    assert sub_(torch._neg_view(x), 1).tolist() == [-2, -3]
    assert x.tolist() == [2, 3]
    assert sub(tensor([5.0, 6.0]), 1, out=torch._neg_view(x)).tolist() == [4, 5]
    assert x.tolist() == [-4, -5]


def test_a_zero_tensor_has_no_memory_to_read(sub, device):
    assert sub(torch._efficientzerotensor(3, device=device), 1).tolist() == [-1, -1, -1]


def test_resizing_a_used_out_warns(sub, tensor):
    out = tensor([0.0])
    with pytest.warns(UserWarning, match="resized") as caught:
        kernels.sub(tensor([3.0, 4.0]), 1, out=out, **sub.keywords)
    assert out.tolist() == [2, 3]
    assert caught[0].filename == __file__


def test_a_write_bumps_the_version_counter(sub, sub_, tensor):
    x, y, out = tensor([1.0]), tensor([2.0]), tensor([0.0])
    sub(x, y, out=out)
    assert (x._version, y._version, out._version) == (0, 0, 1)
    sub_(x, y)
    assert (x._version, y._version) == (1, 0)


def test_a_parameter_is_written_under_no_grad(sub_, tensor):
    weight = torch.nn.Parameter(tensor([1.0]))
    with torch.no_grad():
        assert sub_(weight, tensor([1.0]), alpha=0.25).item() == 0.75


def test_an_inference_tensor_is_written_only_in_inference_mode(sub_, tensor):
    with torch.inference_mode():
        x = sub_(tensor([3.0]), 1)
    with pytest.raises(RuntimeError, match="inference"):
        sub_(x, 1)
    assert x.item() == 2


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda x: x.to(torch.float8_e4m3fn), "float8"),
        (lambda x: x.to_sparse(), "sparse"),
        (lambda x: torch.nested.nested_tensor([x, x], layout=torch.jagged), "kbench.sub"),
    ],
)
def test_unsupported_operands_are_named(sub, tensor, make, cause):
    with pytest.raises(NotImplementedError, match=cause):
        sub(tensor([1.0]), make(tensor([1.0])))


def test_tensors_with_no_memory_are_refused(sub, tensor):
    freed = tensor([1.0, 2.0])
    freed.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="storage"):
        sub(freed, 1)


def test_bad_arguments_are_named(sub, sub_, tensor):
    with pytest.raises(TypeError, match="input must be a tensor, not int"):
        sub_(1, tensor([1]))
    with pytest.raises(TypeError, match="alpha must be a number, not str"):
        sub(tensor([1]), 1, alpha="2")
    with pytest.raises(ValueError, match="unknown backend 'tritn'"):
        kernels.sub(tensor([1]), 1, backend="tritn")


def test_a_backend_never_moves_tensors_or_stands_in_for_another():
    with pytest.raises(RuntimeError, match="'triton' does not run on cpu tensors"):
        kernels.sub(torch.ones(1), 1, backend="triton")
    if not INTERPRETING:
        with pytest.raises(RuntimeError, match="TRITON_INTERPRET=1"):
            kernels.sub(torch.ones(1), 1, backend="interpret")


@pytest.mark.parametrize("other", [lambda x: x.flip(0), lambda x: x[0], lambda x: x.t(), lambda x: math.pi])
def test_a_loop_past_the_index_limit_is_launched_in_pieces(sub, device, launches_past_a_low_limit, other):
    x = noise((40, 40), torch.float32, device)
    assert_identical(sub(x, other(x)), x - other(x))
    assert len(launches_past_a_low_limit) >= 3
