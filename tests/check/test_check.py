"""The checker fails wrong kernels with the right words, and passes right ones that differ from torch."""

import math
import re

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from kbench.calls.memory import TooLarge
from kbench.model.stops import WrongResult
from kbench.spec import Op, Tensor, sweep
from tests.support.checks import SUB, check, last_outcome, one_call

CASES = SUB.cases()


def judge(case, kernel):
    return check(SUB, CASES[case], kernel, strict=True)


def then(change):
    """torch's own answer, changed afterwards."""
    return lambda *args, **kwargs: change(torch.sub(*args, **kwargs))


def last_bit_of_last_element(result):
    result.view(torch.int16)[-1, -1] ^= 1
    return result


def changes_its_input(a, b):
    result = a - b
    b[0, 0] += 1
    return result


def writes_into_padding(a, b, out):
    torch.sub(a, b, out=out).as_strided((1,), (1,), out.shape[1]).fill_(9)
    return out


def writes_then_refuses(a, b, out):
    out.zero_()
    raise RuntimeError("overlap")


def raises_value_error(a, b):
    raise ValueError("shapes")


def flush(x):
    return torch.where(x.abs() < torch.finfo(x.dtype).tiny, 0 * x, x)


WRONG = [
    ("contiguous/33x65/bf16", then(last_bit_of_last_element), "1 of 2,145 elements differs; first at [32, 64]"),
    ("values/4099/fp32/special", then(lambda r: r + 0.0), "got 0.0, expected -0.0"),
    ("values/4099/fp32/special", then(lambda r: r.nan_to_num(0, torch.inf, -torch.inf)), "expected nan"),
    ("values/4099/fp32/subnormal", then(flush), "elements differ"),
    ("scalar/257/int64/other=9007199254740993", lambda a, b: a - int(float(b)), "257 of 257"),
    ("scalar/257/fp64/other=0.1", lambda a, b: a - torch.tensor(b).item(), "elements differ"),
    ("contiguous/33x65/bf16", then(torch.Tensor.float), "wrong dtype"),
    ("contiguous/33x65/bf16", then(torch.flatten), "wrong shape"),
    ("contiguous/33x65/bf16", then(lambda r: r.to("meta")), "wrong device"),
    ("contiguous/33x65/bf16", then(lambda r: r.t().contiguous().t()), "wrong strides"),
    ("contiguous/33x65/bf16", then(lambda r: None), "returned NoneType, not a plain tensor"),
    ("contiguous/33x65/bf16", lambda a, b: a.sub_(b), "shares memory with argument 1"),
    ("contiguous/33x65/bf16", changes_its_input, "changes its input: in argument 2"),
    ("contiguous/33x65/bf16", lambda a, b: (a - b, b.t_())[0], "changed the shape or strides of argument 2"),
    ("out/33x65/bf16", lambda a, b, out: a - b, "did not return out"),
    ("out/33x65/bf16/padded", writes_into_padding, "wrote between the elements of out"),
    ("in-place/33x65/bf16", lambda a, b, out: out.add_(b), "wrong values: in out"),
    ("refused-shapes/bf16", lambda a, b: a, "accepted a call that torch refuses with RuntimeError"),
    ("refused-shapes/bf16", raises_value_error, "raised ValueError where torch raises RuntimeError"),
    ("refused-shifted-out", writes_then_refuses, "changes its input"),
    # Calls with an allowance.
    ("alpha/33x65/bf16", then(torch.zeros_like), "elements differ"),
    ("alpha/33x65/bf16", then(lambda r: r * 1.03), "elements differ"),
    ("alpha/33x65/fp32", then(lambda r: r.half().float()), "elements differ"),
    ("alpha/33x65/fp64", then(lambda r: r.float().double()), "elements differ"),
    ("alpha/33x65/fp32", then(lambda r: r * torch.nan), "got nan"),
    ("alpha/33x65/fp32", then(lambda r: r * torch.inf), "inf, expected"),
    ("alpha/4099/fp32/range/alpha=0.3", then(lambda r: r.where(~(r.abs() < 1e-20), 0)), "got 0.0"),
    ("alpha/4099/fp32/special/alpha=0.3", then(lambda r: r.nan_to_num(torch.nan)), "inf"),
    ("alpha/4099/fp32/special/alpha=0.3", then(lambda r: r.where(r.isfinite(), -r)), "inf"),
    ("alpha/4099/bf16/normal/alpha=-1", then(lambda r: last_bit_of_last_element(r[None])[0]), "1 of 4,099"),
]


@pytest.mark.parametrize(("case", "kernel", "words"), WRONG)
def test_a_wrong_kernel_fails(case, kernel, words):
    with pytest.raises(WrongResult, match=re.escape(words)):
        judge(case, kernel)


RIGHT = {
    "rounds the product": lambda a, b, alpha: a - alpha * b,
    "computes in fp64": lambda a, b, alpha: (a.double() - alpha * b.double()).to(a.dtype),
    "strided torch": lambda a, b, alpha: torch.sub(torch.stack([a, a], -1)[..., 0], b, alpha=alpha),
}


@pytest.mark.parametrize("kernel", RIGHT)
@pytest.mark.parametrize("dtype", ["fp16", "bf16", "fp32", "fp64"])
@pytest.mark.parametrize(
    "case", ["alpha/33x65/{}", *(f"alpha/4099/{{}}/{values}/alpha=0.3" for values in ("normal", "range", "special"))]
)
def test_a_right_kernel_that_rounds_otherwise_passes(case, dtype, kernel):
    assert judge(case.format(dtype), RIGHT[kernel]).was_right


def test_the_error_that_was_allowed_is_recorded():
    assert judge("alpha/33x65/bf16", torch.sub).max_error == 0
    assert 0 < judge("alpha/33x65/bf16", RIGHT["rounds the product"]).max_error < 0.1


SOFTMAX = Op(lambda x: x.softmax(-1), sweeps=[sweep("rows", shape=[(9, 65)], dtype=["fp32", "bf16"])])


def softmax_off_by(share):
    return lambda x: (x.double().softmax(-1) * (1 + share)).to(x.dtype)


def margin_of(op, case, kernel):
    try:
        return check(op, op.cases()[case], kernel).margin
    except WrongResult as wrong:
        return wrong.outcome.margin


def test_the_margin_grows_with_the_error_and_passes_1_where_the_verdict_turns():
    margins = {share: margin_of(SOFTMAX, "rows/9x65/fp32", softmax_off_by(share)) for share in (0, 1e-6, 1e-4, 1e-3)}
    assert 0 < margins[0] < margins[1e-6] < 1 < margins[1e-4] < margins[1e-3]
    assert margins[1e-3] == pytest.approx(10 * margins[1e-4], rel=0.3)


def test_a_result_within_the_last_bit_gets_its_true_margin_or_1_if_there_is_no_room_to_measure(monkeypatch):
    assert 0.05 < margin_of(SOFTMAX, "rows/9x65/bf16", softmax_off_by(0.0001)) < 0.9
    monkeypatch.setattr("kbench.numerics.part._BYTES_PER_ELEMENT", 2**50)
    assert margin_of(SOFTMAX, "rows/9x65/bf16", softmax_off_by(0.0001)) == 1


def test_the_margin_of_an_exact_answer_is_0_or_infinite():
    assert margin_of(SUB, "contiguous/33x65/bf16", torch.sub) == 0
    assert margin_of(SUB, "contiguous/33x65/bf16", then(last_bit_of_last_element)) == math.inf


def test_a_kernel_that_switches_subnormals_off_does_not_take_the_reference_with_it():
    try:
        with pytest.raises(WrongResult, match="wrong values"):
            torch.set_flush_denormal(True)
            judge("values/4099/fp32/subnormal", torch.sub)
    finally:
        torch.set_flush_denormal(False)


def test_a_nan_may_have_any_bits():
    assert judge("values/4099/fp32/special", then(lambda r: r.where(~r.isnan(), -r))).max_error == 0


def test_a_case_that_does_not_fit_never_reaches_the_kernel(monkeypatch):
    monkeypatch.setattr("kbench.calls.memory.free_memory", lambda device: 10**8)
    with pytest.raises(TooLarge, match=r"0\.1 GB is free"):
        judge("contiguous/8192x8192/bf16", pytest.fail)


def test_a_kernel_may_trace_a_function_as_it_runs():
    op = one_call(torch.sin, Tensor(8, "fp32"))
    assert last_outcome(op, lambda x: make_fx(lambda x: x.sin())(x)(x)).status == "pass"
