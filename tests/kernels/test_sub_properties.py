"""sub against torch on random calls: values, dtype, strides, exception type, and all the memory around."""

import math
import os
import warnings
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kbench import kernels

from .support import DTYPES, FLOATS, INTERPRETING, form, noise, same_values

EXAMPLES = int(os.environ.get("KBENCH_TEST_EXAMPLES", 120 if INTERPRETING or torch.cuda.is_available() else 1500))

LIMITS = [sign * 2**bits + step for bits in (7, 8, 15, 24, 31, 32, 53, 63) for sign in (1, -1) for step in (-1, 0, 1)]
NUMBERS = st.one_of(
    st.integers(-3, 3),
    st.sampled_from([*LIMITS, 2**64 - 1, 2**64, True, 0.1, -0.0, 65504.0, 65520.0, 1e39, math.inf, math.nan]),
    st.floats(-10, 10),
)


class Strided(NamedTuple):
    shape: tuple
    strides: tuple
    offset: int
    dtype: torch.dtype
    seed: int

    def make(self, device, buffers):
        size = self.offset + 3 + sum(max(n - 1, 0) * step for n, step in zip(self.shape, self.strides, strict=True))
        buffers.append(noise(size, self.dtype, device, self.seed))
        return buffers[-1].as_strided(self.shape, self.strides, self.offset)


@st.composite
def strided(draw, shape, dtype, may_expand=True):
    order = draw(st.one_of(st.just(range(len(shape))[::-1]), st.permutations(range(len(shape)))))
    gappy = draw(st.booleans())
    strides, step = [0] * len(shape), 1
    for dim in order:
        step *= draw(st.sampled_from([1, 1, 2])) if gappy else 1
        if not (gappy and may_expand and draw(st.integers(0, 4)) == 4):
            strides[dim] = step
            step *= max(shape[dim], 1)
    return Strided(shape, tuple(strides), draw(st.sampled_from([0, 0, 1, 16])), dtype, draw(st.integers(0, 999)))


@st.composite
def calls(draw):
    sizes = st.sampled_from([2, 3, 1, 16, 17, 32, 5, 1, 2, 48, 0])
    shape = tuple(draw(st.lists(sizes, max_size=5).filter(lambda shape: math.prod(filter(None, shape)) <= 6000)))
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
    return input, other, draw(NUMBERS) if alpha is None else alpha, out


def attempt(function, call, device):
    input, other, alpha, out = call
    buffers = []
    input, other, out = (x.make(device, buffers) if isinstance(x, Strided) else x for x in (input, other, out))
    if isinstance(out, str):
        out = {"input": input, "other": other}[out]
    options = {"out": out} if isinstance(out, torch.Tensor) else {}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            result = function(input, other, alpha=alpha, **options)
    except Exception as error:
        return error, buffers
    assert not options or result is out
    return result, buffers


def as_tensor(value):
    if isinstance(value, torch.Tensor):
        return value
    return torch.tensor(
        value, dtype=torch.float64 if isinstance(value, float) else None if value < 2**63 else torch.uint64
    )


def fused_on_the_cpu(call):
    """torch's CPU kernel is sure to fuse only in its vector loop, so the operands are laid out for that."""
    input, other, alpha = (x.make("cpu", []) if isinstance(x, Strided) else x for x in call[:3])
    dtype = torch.result_type(input, other)
    input, other = torch.broadcast_tensors(as_tensor(input).to(dtype), as_tensor(other).to(dtype))
    if dtype is torch.float64 and INTERPRETING:  # the interpreter cannot fuse fp64
        return input + torch.sub(torch.tensor(-0.0, dtype=dtype), other, alpha=alpha)
    padded = (torch.cat([x.flatten(), x.new_zeros(-x.numel() % 256)]) for x in (input, other))
    return torch.sub(*padded, alpha=alpha)[: input.numel()].view(input.shape)


@settings(max_examples=EXAMPLES)
@given(call=calls())
def test_any_call_matches_torch(backend, device, call):
    if device == "cuda" and not any(isinstance(each, Strided) for each in call):
        backend = None  # with no tensor, the result is on the CPU
    expected, their_buffers = attempt(torch.sub, call, device)
    got, our_buffers = attempt(partial(kernels.sub, backend=backend), call, device)

    if isinstance(expected, Exception):
        # A call with two faults may be refused for either, and NotImplementedError is a RuntimeError.
        assert isinstance(got, RuntimeError if isinstance(expected, RuntimeError) else type(expected)), (got, expected)
    else:
        assert isinstance(got, torch.Tensor), got
        assert form(got) == form(expected)
        right = same_values(got, expected)
        if not right.all() and abs(call[2]) != 1 and device == "cpu":
            right = same_values(got, fused_on_the_cpu(call).to(got.dtype))
        assert right.all(), f"got {got}, expected {expected}"
        got.copy_(expected)
    for ours, theirs in zip(our_buffers, their_buffers, strict=True):
        if not isinstance(call[3], Strided) or call[3].shape != (0,):  # a resized buffer has unset parts
            assert same_values(ours, theirs).all()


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
