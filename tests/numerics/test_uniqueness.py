"""Where sub must be bit-equal to torch, and where it may differ by rounding."""

import pytest
import torch

from kbench.model.stops import WrongResult
from kbench.spec import Call, Op, Tensor, sweep
from tests.support.checks import check

SIZE = 4099


def passes(kernel, call, strict):
    op = Op(torch.sub, sweeps=[sweep("a", call=lambda: call)])
    try:
        return check(op, *op.cases().values(), kernel, strict=strict, guards=False).was_right
    except WrongResult:
        return False


def pair(dtype, other=None, **options):
    return Call(Tensor(SIZE, dtype), Tensor(SIZE, other or dtype), **options)


def one_ulp_off_in_one_element(*args, **kwargs):
    result = torch.sub(*args, **kwargs)
    words = {2: torch.int16, 4: torch.int32, 8: torch.int64}[result.itemsize]
    result.view(words)[7] ^= 1
    return result


@pytest.mark.parametrize(
    ("call", "is_unique_for_any_kernel", "is_unique_for_a_drop_in"),
    [
        pytest.param(pair("fp32"), True, True, id="plain"),
        pytest.param(pair("bf16", alpha=-1), True, True, id="alpha-minus-one"),
        pytest.param(Call(Tensor(SIZE, "bf16"), 3), True, True, id="scalar-that-fits"),
        pytest.param(pair("int32", alpha=3), True, True, id="integers"),
        pytest.param(pair("int32", alpha=3, out=Tensor(SIZE, "bf16")), True, True, id="integers-into-floats"),
        pytest.param(Call(Tensor(SIZE, "bf16"), 1.7), False, True, id="scalar-that-is-cast"),
        pytest.param(pair("fp32", "int64"), False, True, id="operand-that-is-cast"),
        pytest.param(pair("fp64", out=Tensor(SIZE, "fp32")), False, True, id="result-that-is-cast"),
        pytest.param(pair("complex64", alpha=2j), False, True, id="imaginary-alpha"),
        pytest.param(pair("complex64", alpha=0.3 + 2j), False, False, id="complex-alpha"),
        pytest.param(pair("fp32", alpha=0.3), False, False, id="alpha"),
    ],
)
def test_one_ulp_fails_only_where_the_answer_is_unique(call, is_unique_for_any_kernel, is_unique_for_a_drop_in):
    assert passes(one_ulp_off_in_one_element, call, strict=False) != is_unique_for_any_kernel
    assert passes(one_ulp_off_in_one_element, call, strict=True) != is_unique_for_a_drop_in


def unfused(a, b, *, alpha):
    return a - alpha * b


def in_float64(a, b, *, alpha):
    return (a.double() - alpha * b.double()).to(a.dtype)


@pytest.mark.parametrize("kernel", [unfused, in_float64])
@pytest.mark.parametrize("dtype", ["bf16", "fp16", "fp32"])
def test_the_product_with_alpha_may_be_rounded_or_fused(kernel, dtype):
    assert passes(kernel, pair(dtype, alpha=0.3), strict=True)


@pytest.mark.parametrize(("dtype", "factor"), [("bf16", 1.05), ("fp16", 1.01), ("fp32", 1.0001), ("fp64", 1 + 2**-24)])
def test_an_alpha_that_is_slightly_off_fails(dtype, factor):
    def kernel(a, b, *, alpha):
        return torch.sub(a, b, alpha=alpha * factor)

    assert not passes(kernel, pair(dtype, alpha=0.3), strict=True)


def test_a_lone_subtraction_gets_no_room_for_fast_math():
    assert not passes(lambda a, b, alpha: torch.sub(a, b, alpha=alpha) * (1 + 2**-21), pair("fp32", alpha=0.3), False)
