"""Fails a time in which this machine could not do a call's arithmetic."""

from functools import partial

from ..calls.invocation import invoke
from ..check.fixture import Fixture
from ..model.outcome import Cause
from ..model.stops import WrongResult
from .flops import forget_peaks, least_us, peak_tflops, seconds_of

_UNSEEN_DRAWS = (11, 13, 15)


def possible_flops(fixture: Fixture, flops: int, is_stated: bool, time_us: float, control_us: float) -> int | None:
    """Those that were counted are only the reference's way. For a kernel that knows a shorter one, there are none."""
    device, dtype = fixture.device, fixture.case.dtype
    if time_us < least_us(device, dtype, flops, control_us):
        forget_peaks(device)  # it may have been measured on a busy machine
    if time_us >= (least := least_us(device, dtype, flops, control_us)):
        return flops
    if is_stated or all(_is_slower_on_new_values(fixture, draw, least) for draw in _UNSEEN_DRAWS):
        taken = f"{flops / 1e9:,.2f} GFLOP in {time_us:,.1f} \N{MICRO SIGN}s"
        peak = peak_tflops(device, dtype, in_tf32=True)
        rates = f"{flops / time_us / 1e6:,.1f} TFLOP/s, on a machine that reaches {peak:,.2f}"
        raise WrongResult(Cause.IMPOSSIBLY_FAST, f"{taken} is {rates}; the timed calls skipped the work")
    return None


def _is_slower_on_new_values(fixture: Fixture, draw: int, least_us: float) -> bool:
    """Than on the same ones again, and by as much as the work takes."""
    values, inputs, times = fixture.values(draw), fixture.guarded.inputs, []
    for _ in range(2):
        inputs.refill(values)
        times.append(1e6 * seconds_of(partial(invoke, fixture.kernel, inputs), fixture.device))
    new, again = times
    return new > again + max(again, least_us)
