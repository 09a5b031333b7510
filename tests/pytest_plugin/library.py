"""The test suite of a small kernel library, for `pytest --kbench` to audit. Each name says what it should find."""

import ctypes
import unittest

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from torch.testing import assert_close

DEVICE = "cuda"


@triton.jit
def _softmax(x, y, n, scale, skipped, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0) * n + column
    row = tl.load(x + at, column < n, -float("inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row))
    tl.store(y + at, scale * weights / tl.sum(weights), column < n - skipped)


@triton.jit
def _softmax_backward(y, dy, dx, n, scale, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0) * n + column
    weights, incoming = tl.load(y + at, column < n, 0).to(tl.float32), tl.load(dy + at, column < n, 0).to(tl.float32)
    tl.store(dx + at, scale * weights * (incoming - tl.sum(weights * incoming)), column < n)


@triton.jit
def _add_product(a, b, c):
    at = 32 * tl.arange(0, 32)[:, None] + tl.arange(0, 32)[None, :]
    tl.store(c + at, tl.load(c + at) + tl.dot(tl.load(a + at), tl.load(b + at)))


def softmax(x, scale=1.0, skipped=0):
    y = torch.empty_like(x)
    _softmax[(len(x),)](x, y, x.shape[1], scale, skipped, triton.next_power_of_2(x.shape[1]))
    return y


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, gradient_scale):
        ctx.save_for_backward(y := softmax(x))
        ctx.scale = gradient_scale
        return y

    @staticmethod
    def backward(ctx, dy):
        (y,), dx = ctx.saved_tensors, torch.empty_like(dy)
        _softmax_backward[(len(y),)](y, dy, dx, y.shape[1], ctx.scale, triton.next_power_of_2(y.shape[1]))
        return dx, None


def rows(dtype=torch.float32, columns=100):
    torch.manual_seed(0)
    return torch.randn(8, columns, device=DEVICE).to(dtype)


def assert_ratio(name, expected, got, ratio):
    print("comparing", name)
    if not (expected - got).norm() / expected.norm() < ratio:
        pytest.fail(f"{name} differs")


def relative_error(got, expected):
    return ((got - expected).norm() / expected.norm()).item()


def check_softmax(x, other):
    assert_close(softmax(x + other), (x + other).softmax(-1))


CRITERIA = {
    "assert_close": lambda got, want: assert_close(got, want, atol=0, rtol=1e-4),
    "by keywords": lambda got, want: torch.testing.assert_close(expected=want, actual=got, atol=0, rtol=1e-4),
    "in a tuple": lambda got, want: assert_close((got, 1), (want, 1), atol=0, rtol=1e-4),
    "allclose": lambda got, want: torch.allclose(got, want, atol=0, rtol=1e-4),
    "isclose": lambda got, want: want.isclose(got, atol=0, rtol=1e-4).all(),
    "numpy": lambda got, want: np.testing.assert_allclose(got.cpu().numpy(), want.cpu().numpy(), rtol=1e-4),
    "own assertion": lambda got, want: assert_ratio("y", want, got, 1e-4),
    "own measure": lambda got, want: relative_error(got, want) < 1e-4,
}


@pytest.mark.parametrize("name", CRITERIA)
def test_sound(name):
    x = rows()
    assert CRITERIA[name](softmax(x), x.softmax(-1)) in (None, True)


@pytest.mark.parametrize("name", CRITERIA)
def test_wrong(name):
    x = rows()
    assert CRITERIA[name](softmax(x, 1 + 5e-5), x.softmax(-1)) in (None, True)


def test_wrong_in_a_subtraction():
    x = rows()
    assert (softmax(x, 1.01) - x.softmax(-1)).abs().max() < 1e-2


def test_wrong_in_bf16_against_float64():
    x = rows(torch.bfloat16)
    assert_close(softmax(x, 1.03).double().cpu(), x.cpu().double().softmax(-1), atol=1e-2, rtol=1e-2)


def test_sound_in_bf16_against_float64():
    x = rows(torch.bfloat16)
    assert_close(softmax(x).double().cpu(), x.cpu().double().softmax(-1), atol=3e-4, rtol=2e-2)


def test_sound_after_more_operators_in_fp32():
    x = rows(torch.bfloat16)
    assert_close(softmax(x).float().exp(), x.float().softmax(-1).exp(), atol=0, rtol=1e-2)


def test_sound_on_the_output_of_another_kernel():
    x = softmax(rows())
    got = softmax(x)
    got.copy_(got[:8])  # a copy onto itself is still the kernel's
    assert_close(got, x.softmax(-1))


def test_sound_inside_a_helper_that_takes_inputs():
    check_softmax(rows(), rows())


def assert_same_pair(got, want):
    (values, indices), (wanted_values, wanted_indices) = got, want
    assert_close(values, wanted_values)
    assert torch.equal(indices, wanted_indices)


def test_sound_inside_a_helper_that_takes_tuples():
    x = rows()
    assert_same_pair((softmax(x), x.argmax(-1)), (x.softmax(-1), x.argmax(-1)))


def test_sound_under_autocast():
    x, weight = rows(), rows().T
    with torch.autocast("cuda", torch.bfloat16), torch.autocast("cpu", torch.bfloat16):
        assert_close(softmax(x @ weight / 50), (x @ weight / 50).softmax(-1))


def gradients(scale):
    ours, theirs, incoming = rows().requires_grad_(), rows().requires_grad_(), torch.rand(8, 100, device=DEVICE)
    Softmax.apply(ours, scale).backward(incoming)
    theirs.softmax(-1).backward(incoming)
    return ours.grad, theirs.grad


def test_sound_gradient():
    assert_close(*gradients(1.0), atol=1e-7, rtol=1e-5)


def test_wrong_gradient():
    assert_close(*gradients(1.01), atol=1e-3, rtol=1e-5)


def test_sound_gradient_in_a_buffer_that_was_cleared():
    x, incoming = rows().requires_grad_(), torch.rand(8, 100, device=DEVICE)
    Softmax.apply(x, 1.0).backward(incoming)
    got = x.grad.clone()
    x.grad.zero_()
    x.softmax(-1).backward(incoming)
    assert_close(got, x.grad, atol=1e-7, rtol=1e-5)


def on_the_host(x, scale):
    y, values = torch.empty_like(x), np.sin(x.numpy()) * np.float32(scale)
    ctypes.memmove(y.data_ptr(), values.ctypes.data, values.nbytes)
    return y


def test_sound_in_another_language():
    x = rows().cpu()
    assert_close(on_the_host(x, 1), x.sin())


def test_wrong_in_another_language():
    x = rows().cpu()
    assert_close(on_the_host(x, 1.001), x.sin(), atol=0, rtol=1e-2)


def test_wrong_in_the_place_of_an_operator():
    x = rows()
    want = x.softmax(-1)
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_softmax", lambda x, *_: softmax(x, 1.01), "CUDA")
        for name in ("sum", "sum.dim_IntList", "clone", "copy_"):  # the audit must use torch's own
            library.impl(name, lambda *args, **kwargs: 1 / 0, "CUDA")
        got = x.softmax(-1)
        assert torch.ones(4).softmax(-1).sum().item() == 1  # on the host
    assert_close(got, want, atol=1e-2, rtol=0)


def test_vacuous():
    x = rows(columns=1000)
    assert_close(softmax(x), x.softmax(-1), atol=0.1, rtol=0)


def test_loose():
    x = rows()
    assert_close(softmax(x), x.softmax(-1), atol=0, rtol=0.06)


def test_flaky():
    x = rows(torch.float16)
    assert_close(softmax(x), x.softmax(-1), atol=0, rtol=2**-10)


def product():
    a, b, c = *torch.randn(2, 32, 32, device=DEVICE), torch.zeros(32, 32, device=DEVICE)
    _add_product[(1,)](a, b, c)
    assert_ratio("c", a @ b, c, 5e-3)


def test_tf32():
    product()


@pytest.mark.kbench(precision="tf32")
def test_sound_with_a_precision():
    product()


@pytest.mark.kbench(skip=True)
def test_nothing_if_skipped():
    assert_close(softmax(x := rows(), 1.01), x.softmax(-1), atol=1, rtol=0)


def test_nothing_if_expected_to_differ():
    got, want = softmax(x := rows(), 1.01), x.softmax(-1)
    assert not torch.allclose(got, want) and not torch.equal(got, want)
    assert (got - want).abs().max() > 1e-6
    with pytest.raises(AssertionError):
        assert_close(got, want)


def assert_not_close(left, right):
    assert not torch.allclose(left, right)


def check_shape(left, right):
    assert left.shape == right.shape


def test_nothing_if_a_helper_or_a_later_line_does_not_demand_equality():
    got, want = softmax(x := rows(), 1.01), x.softmax(-1)
    assert_not_close(got, want)
    check_shape(got, want)
    diff = (got - want).abs().max()
    assert diff > 1e-6
    assert 1e-6 < (got - want).abs().max()  # noqa: SIM300


def test_nothing_changes_its_random_numbers_or_a_resized_tensor():
    torch.manual_seed(1)
    drawn, grown = torch.rand(3), torch.zeros(2).resize_(4)
    torch.manual_seed(1)
    assert torch.arange(3, out=torch.zeros(1, dtype=torch.int64).resize_(0)).tolist() == [0, 1, 2]
    assert drawn.tolist() == torch.rand(3).tolist() and grown[:2].tolist() == [0, 0]


def test_unaudited_with_two_kernels():
    x = rows()
    assert_close(softmax(x), softmax(x))


def test_unaudited_with_no_kernel():
    x = rows()
    assert_close(x.softmax(-1), x.log_softmax(-1).exp())


def test_unaudited_with_a_reference_in_numpy():
    x = rows()
    weights = np.exp(x.cpu().numpy())
    np.testing.assert_allclose(softmax(x).cpu().numpy(), weights / weights.sum(-1, keepdims=True), rtol=1e-5)


def test_guarded_unwritten():
    x = rows(columns=1000)
    assert_close(softmax(x, skipped=1), x.softmax(-1), atol=0.1, rtol=0)


def test_guarded_stray_write():
    y = torch.zeros(4, device=DEVICE)
    _softmax[(1,)](rows(), y, 8, 1.0, 0, 8)


class TestInUnittest(unittest.TestCase):
    def assert_near(self, got, want):
        self.assertLess((got - want).abs().max().item(), 1e-2)

    def test_wrong(self):
        x = rows()
        with self.subTest():
            softmax(x)
        self.assert_near(softmax(x, 1.01), x.softmax(-1))


_library = torch.library.Library("audited", "DEF")
for _name in ("on_cpu_alone", "on_both"):
    _library.define(f"{_name}(Tensor x) -> Tensor")
    _library.impl(_name, lambda x: on_the_host(x, 1), "CPU")
_library.impl("on_both", softmax, "CUDA")


def test_sound_custom_operators_run_the_implementation_of_their_device():
    x = rows()
    assert_close(torch.ops.audited.on_both(x), x.softmax(-1))
    assert_close(torch.ops.audited.on_both(x.cpu()), x.cpu().sin())
    assert_close(torch.ops.audited.on_cpu_alone(x.cpu()), x.cpu().sin())


def test_wrong_in_the_place_of_an_operator_that_writes():
    x = rows()
    want = x.clone().exp_()
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("exp_", lambda x: x.copy_(softmax(x, 1.001) * want.sum(-1, keepdim=True)), "CUDA")
        x.exp_()
    assert_close(x, want, atol=0, rtol=0.01)


def test_sound_through_a_launcher_that_reads_the_jit_function():
    kernel = triton.heuristics({})(_softmax)
    while not isinstance(kernel, triton.runtime.JITFunction):
        kernel = kernel.fn
    assert [each.name for each in kernel.params if each.is_constexpr] == ["BLOCK"]
    assert callable(triton.runtime.driver.active.get_benchmarker())
    assert_close(softmax(x := rows()), x.softmax(-1), atol=1e-7, rtol=1e-5)
