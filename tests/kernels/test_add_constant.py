from functools import partial

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kbench import kernels

from .conftest import backend_fixture
from .strategies import EXAMPLES, LIMITS, assert_same_outcome, attempt, shapes, strided

backend = backend_fixture(with_cuda=True)


def test_the_sum_and_the_constant_wrap(backend, tensor):
    src = tensor([2**31 - 1, -7], dtype=torch.int32)
    for constant in (7, 2**32 + 7):
        assert kernels.add_constant(src, constant, backend=backend).tolist() == [-(2**31) + 6, 0]


@st.composite
def calls(draw):
    shape = draw(shapes())
    out = draw(st.sampled_from([None, "src", shape, (0,)]))
    return {
        "src": draw(strided(shape, torch.int32)),
        "out": draw(strided(out, torch.int32, may_expand=False)) if isinstance(out, tuple) else out,
    }


@settings(max_examples=EXAMPLES // 2)
@given(call=calls(), constant=st.sampled_from([0, -1, *LIMITS, 2**64 - 1, 2**64, True]))
def test_any_call_matches_torch(backend, device, call, constant):
    if backend == "cuda" and abs(constant) < 2**63:  # each constant is a build
        constant = 7 if constant > 0 else -5
    ours = attempt(partial(kernels.add_constant, constant=constant, backend=backend), call, device)
    assert_same_outcome(ours, attempt(lambda src, **out: torch.add(src, constant, **out), call, device))
