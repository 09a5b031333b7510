"""Declared precisions, the one that a failure names, and the plain figures of its error."""

import pytest
import torch

from kbench.model.detail import describe
from kbench.model.errors import UsageError
from kbench.model.outcome import Cause
from kbench.model.stops import WrongResult
from kbench.spec import Op, Tensor
from tests.support.checks import check, last_outcome, one_call, outcomes

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


def pair(dtype="fp32", **options):
    return Tensor((64, 256), dtype, **options), Tensor((256, 64), dtype, **options)


def through(dtype):
    return lambda a, b: (a.to(dtype).float() @ b.to(dtype).float()).to(a.dtype)


def in_tf32(a, b):
    return torch.matmul(*((x.view(torch.int32) & -8192).view(torch.float32) for x in (a, b)))


@pytest.mark.parametrize(
    ("kernel", "args", "named"),
    [
        (in_tf32, pair(), '"tf32"'),
        (in_tf32, pair(values="uniform"), '"tf32"'),
        (through(torch.float16), pair(), '"tf32" or "fp16"'),
        (through(torch.bfloat16), pair(), '"bf16"'),
        (through(E4M3), pair(), '"fp8_e4m3"'),
        (through(E4M3), pair("bf16"), '"fp8_e4m3"'),
        (through(E5M2), pair("bf16"), '"fp8_e5m2"'),
    ],
)
def test_a_failure_names_the_strictest_precision_that_passes_and_it_does(kernel, args, named):
    assert last_outcome(one_call(torch.matmul, *args), kernel).findings == (f"it passes with precision={named}",)
    assert last_outcome(one_call(torch.matmul, *args, precision=named.split('"')[1]), kernel).cause is None


@pytest.mark.parametrize(
    "kernel",
    [
        lambda a, b: a @ b * 1.0002,
        lambda a, b: a @ b * 1.02,
        lambda a, b: torch.cat([through(torch.bfloat16)(a[:2], b), a[2:] @ b]),
        lambda a, b: a[:, 16:] @ b[16:],
    ],
)
def test_a_fault_that_is_no_rounding_is_not_put_down_to_precision(kernel):
    outcome = last_outcome(one_call(torch.matmul, *pair()), kernel)
    assert (outcome.cause, outcome.findings) == (Cause.WRONG_VALUES, ())


@pytest.mark.parametrize(
    "kernel", [through(E5M2), lambda a, b: through(E4M3)(a[:, 4:], b[4:]), lambda a, b: through(E4M3)(a, b) * 1.03]
)
def test_faults_still_fail_in_fp8(kernel):
    assert last_outcome(one_call(torch.matmul, *pair("bf16"), precision="fp8_e4m3"), kernel).cause


def test_fp8_covers_the_subnormal_inputs_of_an_elementwise_kernel():
    op = one_call(lambda x: x.tanh() * 3, Tensor((64, 256), "bf16"), precision="fp8")
    assert last_outcome(op, lambda x: x.to(E4M3).bfloat16().tanh() * 3).cause is None
    assert last_outcome(op, torch.zeros_like).cause


def both(a, b):
    return {"product": a @ b, "sums": a.sum(1)}


@pytest.mark.parametrize("key", ["product", "result['product']"])
def test_a_dict_gives_single_outputs_a_precision(key):
    op = one_call(both, *pair(), precision={key: "tf32"})
    assert last_outcome(op, lambda a, b: {**both(a, b), "product": in_tf32(a, b)}).cause is None
    assert "in result['sums']" in describe(
        last_outcome(op, lambda a, b: {**both(a, b), "sums": a.half().float().sum(1)})
    )


@pytest.mark.parametrize(
    ("key", "passes"), [("b", True), ("b.grad", True), ("the gradient of b", True), ("a", False), (0, False)]
)
def test_a_dict_gives_single_gradients_a_precision(key, passes):
    def kernel(a, b):
        b = b.clone()
        if b.requires_grad:
            b.register_hook(lambda gradient: gradient.bfloat16().float())
        return a @ b

    op = one_call(lambda a, b: a @ b, *pair(requires_grad=True), precision={key: "bf16"})
    assert [each.cause is None for each in outcomes(op, kernel).values()] == [True, passes]


def test_a_name_or_a_precision_that_does_not_exist_is_a_mistake_in_the_table():
    outcome = last_outcome(one_call(both, *pair(), precision={"produkt": "tf32"}), both)
    assert outcome.in_table and "produkt" in outcome.message and "product" in outcome.message
    with pytest.raises(UsageError, match="int8"):
        Op(both, precision={"product": "int8"})


def test_a_failure_has_the_plain_figures_of_the_kernel_and_of_the_reference():
    values = [1.0, 2.0, 4.0, 8.0]
    op = one_call(lambda x: x / 3, Tensor(4, "bf16", values=values))
    outcome = last_outcome(op, lambda x: x / 2)
    assert outcome.errors[:3] == pytest.approx((4 / 3, 0.5, 0.5))
    assert outcome.reference_errors[:3] == pytest.approx((8 / 3 * 2**-9, 2**-9, 2**-9))
    assert describe(outcome).endswith(
        "against float64, max abs error 1.3, max rel error 0.5, RMS error over RMS 0.5; "
        "the reference itself has max abs error 0.0052, max rel error 0.002, RMS error over RMS 0.002"
    )


def test_figures_say_that_they_leave_a_nan_out():
    outcome = last_outcome(one_call(lambda x: x.abs().sqrt(), Tensor(64, "fp32")), torch.sqrt)
    assert describe(outcome).count("(where finite)") == 1


@pytest.mark.parametrize(
    "clamp", [torch.relu, torch.relu_, lambda y: y.clamp(-0.5, 0.5)], ids=["relu", "relu_", "clamp"]
)
def test_a_rounding_may_carry_an_element_over_the_kink_of_a_clamp(clamp):
    generator = torch.Generator().manual_seed(0)
    weight, bias = (torch.rand(16, 1024, generator=generator) - 0.5) / 2, torch.randn(1024, generator=generator) / 4
    op = one_call(lambda x: clamp(x @ weight + bias), Tensor((256, 16), "fp32", values="uniform"), precision="bf16")

    def product(x):
        return x.bfloat16().float() @ weight.bfloat16().float() + bias

    check(op, op.cases()["a"], lambda x: clamp(product(x)), repeats=0)
    with pytest.raises(WrongResult):  # a leak of 5% is no rounding
        check(op, op.cases()["a"], lambda x: clamp(product(x)).lerp(product(x), 0.05), repeats=0)


def test_tf32_is_named_although_an_activation_shrinks_half_of_the_errors():
    op = one_call(lambda a, b: torch.nn.functional.leaky_relu(a @ b), *pair())
    outcome = last_outcome(op, lambda a, b: torch.nn.functional.leaky_relu(in_tf32(a, b)))
    assert outcome.findings == ('it passes with precision="tf32"',)
