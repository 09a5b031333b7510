"""By default torch lets cuDNN compute fp32 in TF32, and a kernel that calls torch is not wrong for that."""

from typing import Any, NamedTuple

import torch

from ..calls.dispatch import OperatorHook
from ..calls.inputs import is_inexact
from ..calls.invocation import invoke
from ..calls.outputs import Outputs, collect, snapshot
from ..calls.torch_state import full_precision, without_cudnn_tf32
from ..model.comparator import Difference
from ..numerics import elements
from .expected import Expected
from .fixture import Fixture
from .guarded_call import Conditions

_AS_CLOSE = 4  # times the error of torch's own result
_TF32_BITS = -(2**13)


class _Error(NamedTuple):
    """From the reference in full precision."""

    largest: float
    norm: float


def as_close_as_torch(fixture: Fixture, got: Outputs, expected: Expected, conditions: Conditions) -> Difference | None:
    """None unless the kernel is right without TF32, and with it is about as far off as the reference itself then is.

    No model of rounding tells that as well, since a weight's error is the same in every element that it meets.
    """
    if fixture.written or fixture.judge or not _may_be_rounded(fixture, got, expected):
        return None
    torchs = _errors_of_tf32(fixture, expected)
    if not any(each.largest for each in torchs.values()):
        return None
    own = _errors(got, expected)
    is_close = all(x <= _AS_CLOSE * limit for name in own for x, limit in zip(own[name], torchs[name], strict=True))
    if not (is_close and (fixture.is_rounded_by_cudnn or _follows_the_flag(fixture, own, expected, conditions))):
        return None
    ratios = (x / limit for name in own for x, limit in zip(own[name], torchs[name], strict=True) if limit)
    return Difference(max(each.largest for each in own.values()), max(ratios) / _AS_CLOSE)


def _errors_of_tf32(fixture: Fixture, expected: Expected) -> dict[str, _Error]:
    """The worse of two runs, since for another memory format cuDNN may use TF32 where here it does not."""

    def errors() -> dict[str, _Error]:
        inputs = expected.original_inputs
        return _errors(collect(invoke(fixture.op.reference, inputs), inputs, ()), expected)

    with full_precision(fixture.device, except_cudnn=True):
        as_chosen = errors()
        with _TruncatedConvolutions():
            truncated = errors()
    return {name: _Error(*map(max, each, truncated[name])) for name, each in as_chosen.items()}


class _TruncatedConvolutions(OperatorHook):
    def handle(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if operator is torch.ops.aten.convolution.default and args[0].dtype is torch.float32:
            args = (*((each.view(torch.int32) & _TF32_BITS).view(torch.float32) for each in args[:2]), *args[2:])
        return operator(*args, **kwargs)


def _may_be_rounded(fixture: Fixture, got: Outputs, expected: Expected) -> bool:
    is_fp32 = all(each.dtype is torch.float32 for each in expected.outputs.values() if is_inexact(each))
    if not (is_fp32 and has_cudnn(fixture.device) and fixture.op.precision in (None, "fp32")):
        return False
    return not all(elements.same_bits(got[name], each) for name, each in expected.outputs.items())


def _follows_the_flag(fixture: Fixture, own: dict[str, _Error], expected: Expected, conditions: Conditions) -> bool:
    def is_much_closer(outputs: Outputs) -> bool:
        return any(2 * each.norm < own[name].norm for name, each in _errors(outputs, expected).items())

    with without_cudnn_tf32():
        without = _call(fixture, expected, conditions)
    if not (is_much_closer(without) and expected.accepts(without)):
        return False
    del without
    return not is_much_closer(_call(fixture, expected, conditions))  # as one is that is wrong only now and then


def _errors(outputs: Outputs, expected: Expected) -> dict[str, _Error]:
    """A NaN or an infinity that the reference does not have is an error past every limit."""
    found = {}
    for name, wanted in expected.outputs.items():
        largest = squares = 0.0
        for window in elements.windows(wanted.shape) if wanted.numel() else ():
            ours, theirs = outputs[name][window].double(), wanted[window].double()
            gap = (ours - theirs).abs().masked_fill_((ours == theirs) | (ours.isnan() & theirs.isnan()), 0)
            gap = gap.nan_to_num_(torch.nan, torch.nan)
            largest, squares = max(largest, float(gap.max())), squares + float(gap.square_().sum())
        found[name] = _Error(largest, squares**0.5)
    return found


def _call(fixture: Fixture, expected: Expected, conditions: Conditions) -> Outputs:
    observed = fixture.observe(expected.original_inputs, conditions)
    return snapshot(collect(observed.result, fixture.guarded.inputs, fixture.written))


def is_rounded_by_cudnn(fixture: Fixture, got: Outputs, expected: Expected, conditions: Conditions) -> bool:
    """Whether that alone explains a wrong result, even if the reference has no use for cuDNN.

    If so, `expected` allows TF32 afterwards.
    """
    if fixture.precision not in (None, "fp32") or not has_cudnn(fixture.device):
        return False
    expected.allow("tf32")
    is_within_tf32 = expected.accepts(got)
    expected.allow(fixture.precision)
    if not is_within_tf32:
        return False
    with without_cudnn_tf32():
        without = _call(fixture, expected, conditions)
    # A kernel that is wrong only now and then would be right at the third call too.
    if not expected.accepts(without) or expected.accepts(_call(fixture, expected, conditions)):
        return False
    expected.allow("tf32")
    return True


def has_cudnn(device: torch.device) -> bool:
    return device.type == "cuda"
