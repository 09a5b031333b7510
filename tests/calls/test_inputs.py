"""The dtypes and the kinds of values that a table can ask for."""

import pytest
import torch

from kbench.calls.inputs import make_inputs
from kbench.model.detail import describe
from kbench.model.values import VALUES
from kbench.spec import COMPLEX, FP8, Tensor, between, mask, offsets
from tests.support.checks import DEVICES, last_outcome, one_call


def drawn(*args, device="cpu", **options):
    (case,) = one_call(torch.clone, Tensor(*args, **options)).cases().values()
    return make_inputs(case, torch.device(device), 0).args[0].cpu()


@pytest.mark.parametrize("device", DEVICES)
def test_each_word_draws_what_it_says(device):
    assert drawn(999, "int32", values=between(-2, 3), device=device).unique().tolist() == [-2, -1, 0, 1, 2]
    assert drawn(9999, "uint8", values=between(0, 256), device=device).unique().numel() == 256
    floats = drawn(999, "fp32", values=between(5, 6), device=device)
    assert 5 <= floats.min() < 5.1 < 5.9 < floats.max() <= 6
    assert drawn(9999, "bf16", scale=0.02, device=device).float().std() == pytest.approx(0.02, rel=0.05)
    assert drawn(9999, "bool", values=mask(0.9), device=device).float().mean() == pytest.approx(0.9, abs=0.02)
    probabilities = drawn((5, 99), "fp32", "transposed", values="probabilities", device=device)
    assert probabilities.min() > 0
    assert probabilities.sum(-1).tolist() == pytest.approx([1] * 5)
    starts = drawn(9, "int32", values=offsets(20), device=device)
    assert (starts[0], starts[-1], starts.diff().min()) == (0, 20, 1)
    assert drawn(9, "int64", values=offsets(3), device=device).diff().min() == 0


def test_a_range_is_still_the_elements_themselves():
    assert drawn(3, "int64", values=range(3)).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: between(3, 3), "the lower one first"),
        (lambda: Tensor(5, "int8", values=range(99)), "to draw from it, use between"),
        (lambda: mask(2), "a share from 0 to 1"),
        (lambda: Tensor(5, "int8", values=between(0, 200)), "int8 cannot hold the values 0..200"),
        (lambda: Tensor(5, "int8", scale=2), "use values=between"),
        (lambda: Tensor(5, "fp32", values=offsets(9)), "offsets need an integer dtype"),
        (lambda: Tensor(5, "int32", values="probabilities"), "need a float dtype"),
        (
            lambda: one_call(torch.neg, Tensor(5, "int32", requires_grad=True)).cases(),
            "int32 cannot have requires_grad",
        ),
    ],
)
def test_values_that_cannot_be_are_refused(make, words):
    with pytest.raises(ValueError, match=words):
        make()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [*FP8, *COMPLEX])
def test_every_kind_of_values_comes_in_fp8_and_complex(dtype, device):
    for values in set(VALUES) - ({"probabilities"} if dtype in COMPLEX else set()):
        op = one_call(torch.clone, Tensor((9, 65), dtype, "padded", values))
        assert describe(last_outcome(op, torch.clone, device, timed=False)) == ""
    op = one_call(torch.clone, Tensor((9, 65), dtype))
    assert "only row 8" in describe(last_outcome(op, lambda x: torch.cat([x[:-1], x[:1]]), device))
    assert (
        drawn(999, dtype, values="large").to(torch.complex128 if dtype in COMPLEX else torch.float32).isfinite().all()
    )


def product(a, b):
    return (a.float() @ b.float().t()).bfloat16()


@pytest.mark.parametrize("device", DEVICES)
def test_a_product_of_fp8_is_judged_in_the_dtype_of_its_result(device):
    op = one_call(product, Tensor((32, 256), torch.float8_e4m3fn), Tensor((48, 256), "e4m3"))
    one = torch.ones((), device=device)
    assert (
        last_outcome(op, lambda a, b: torch._scaled_mm(a, b.t(), one, one, out_dtype=torch.bfloat16), device).cause
        is None
    )
    assert last_outcome(op, lambda a, b: product(a[:, 1:], b[:, 1:]), device).status == "fail"
    assert last_outcome(op, lambda a, b: product(a, b).to(a.dtype).bfloat16(), device).status == "fail"


@pytest.mark.parametrize("device", DEVICES)
def test_complex_results_and_gradients_have_an_allowance(device):
    def by_parts(a, b):
        return torch.complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real).sum(0)

    op = one_call(lambda a, b: (a * b).sum(0), *(Tensor((33, 65), "cfloat", requires_grad=True) for _ in range(2)))
    assert last_outcome(op, by_parts, device).cause is None
    assert last_outcome(op, lambda a, b: by_parts(a, b) * 1.0001, device).status == "fail"
