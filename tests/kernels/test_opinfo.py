"""PyTorch's own samples, reference inputs and error inputs."""

from functools import partial

import pytest
import torch

from kbench import kernels

from .support import DTYPES, assert_identical, form, fused_on_the_cpu, same_values

pytestmark = pytest.mark.filterwarnings("ignore:torch.searchsorted")


@pytest.fixture(scope="module")
def op_db():
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    return {op.name: op for op in op_db if op.name in ("sub", "rsub", "searchsorted")}


def call(function, sample):
    return function(sample.input, *sample.args, **sample.kwargs)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", ["sub", "rsub", "searchsorted"])
def test_samples_and_reference_inputs(op_db, backend, device, name, dtype):
    torch.manual_seed(0)
    op = op_db[name]
    samples = [
        *op.sample_inputs(device, dtype),
        *(op.reference_inputs(device, dtype) if op.reference_inputs_func else ()),
    ]
    assert len(samples) > 100
    for sample in samples:
        expected, operands = call(op, sample), (sample.input, *sample.args)
        if name == "searchsorted":
            assert_identical(call(partial(kernels.searchsorted, backend=backend), sample), expected)
            continue
        operands = operands[::-1] if name == "rsub" else operands
        on_device = any(isinstance(each, torch.Tensor) for each in operands)
        got = kernels.sub(*operands, **sample.kwargs, backend=backend if on_device else None)
        assert form(got) == form(expected)
        if "alpha" in sample.kwargs and device == "cpu":
            expected = fused_on_the_cpu(*operands, **sample.kwargs)
        assert same_values(got, expected).all(), sample


@pytest.mark.parametrize("name", ["sub", "searchsorted"])
def test_error_inputs(op_db, backend, device, name):
    errors = list(op_db[name].error_inputs(device)) if op_db[name].error_inputs_func else []
    if not errors:
        pytest.skip(f"this torch has no error inputs for {name}")
    for error in errors:
        with pytest.raises(error.error_type):
            call(partial(getattr(kernels, name), backend=backend), error.sample_input)


def test_the_error_inputs_of_rsub_are_right_as_calls_of_sub(op_db, device):
    """They are refused only because rsub wants a tensor first, which sub does not."""
    errors = list(op_db["rsub"].error_inputs(device))
    assert errors
    for error in errors:
        operands = (*error.sample_input.args, error.sample_input.input)
        assert_identical(kernels.sub(*operands), torch.sub(*operands))
