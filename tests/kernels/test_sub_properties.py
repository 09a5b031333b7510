"""sub against torch on random calls: values, dtype, strides, exception type, and all the memory around."""

from fractions import Fraction
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kbench import kernels

from .strategies import EXAMPLES, NUMBERS, Strided, assert_same_outcome, attempt, shapes, strided
from .support import DTYPES, FLOATS, INTERPRETING, fused_on_the_cpu, noise


@st.composite
def calls(draw):
    shape = draw(shapes())
    main = draw(st.sampled_from(DTYPES))
    dtypes = st.sampled_from([main] * 14 + DTYPES + [torch.uint16, torch.bool])

    def operand():
        kind = draw(st.sampled_from(["whole", "whole", "whole", "broadcast", "broadcast", "number"]))
        if kind == "number":
            return draw(NUMBERS)
        cut = tuple(draw(st.sampled_from([n, 1])) for n in shape)[draw(st.integers(0, len(shape))) :]
        return draw(strided(shape if kind == "whole" else cut, draw(dtypes)))

    input, other = operand(), operand()
    alpha = draw(st.sampled_from([1, 1, 1, -1, 3, None]))
    out = draw(st.sampled_from([None, None, None, "input", "other", shape, shape, (0,)]))
    if isinstance(out, tuple):
        out = draw(strided(out, draw(dtypes), may_expand=False))
    return {"input": input, "other": other, "alpha": draw(NUMBERS) if alpha is None else alpha, "out": out}


@settings(max_examples=EXAMPLES)
@given(call=calls())
def test_any_call_matches_torch(backend, device, call):
    if not any(isinstance(each, Strided) for each in call.values()) and device == "cuda":
        backend = None  # with no tensor, the result is on the CPU
    theirs = attempt(lambda input, other, **options: torch.sub(input, other, **options), call, device)
    ours = attempt(partial(kernels.sub, backend=backend), call, device)

    def fused():
        return attempt(fused_on_the_cpu, {**call, "out": None}, device).result

    assert_same_outcome(ours, theirs, fused if abs(call["alpha"]) != 1 and device == "cpu" else None)


@pytest.mark.parametrize("dtype", FLOATS[:3] if INTERPRETING else FLOATS, ids=str)
@pytest.mark.parametrize("alpha", [3, -0.375])
def test_the_product_is_never_rounded(backend, device, dtype, alpha):
    """With input = round(alpha * other), a fused kernel returns that rounding's error, and others return zero."""
    other = noise((67, 2), dtype, device)[:, 0].abs() + 1
    input = other * alpha
    exact = [
        float(Fraction(a) - Fraction(alpha) * Fraction(b)) for a, b in zip(input.tolist(), other.tolist(), strict=True)
    ]
    assert any(exact)
    assert kernels.sub(input, other, alpha=alpha, backend=backend).tolist() == exact
