"""Times a kernel that passed, and makes sure that what was timed was right too."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

from ..backends import BACKENDS, REFERENCE
from ..catalog import Table
from ..check.trial import Rules, Trial
from ..inputs import Arguments
from ..spec import Case
from ..timing import cpu, nvml
from ..timing.ceiling import bytes_read, ceiling_gbps, require_possible
from ..timing.disturbance import Watch
from ..timing.exclusive import alone_on
from ..timing.rounds import Paired, Thunk, unpaced
from .messages import MEASURING_CEILING, WAITING_FOR_DEVICE, Timing


def measure(
    trial: Trial, table: Table, miniature: Case | None, may_capture: bool, pace: Thunk, enter: Callable[[str], None]
) -> Timing:
    trial.restore()
    op, inputs = trial.op, trial.bench.inputs
    enter("counting bytes and FLOPs")
    arguments = Arguments(inputs.args, inputs.kwargs)
    moved = int(arguments.apply(op.bytes_moved)) if op.bytes_moved else bytes_read(arguments) + trial.output_bytes
    flops = int(arguments.apply(op.flops)) if op.flops else None
    calls, captured = _calls(trial), None

    watch = Watch(nvml.sampler(trial.device))
    with _alone(trial, "timing", pace, enter) as pace:
        if trial.device.type == "cuda":
            from ..timing import gpu

            times, timer, captured = gpu.time_calls(*calls, may_capture, pace, watch)
            host = gpu.time_host(*calls, pace)
        else:
            times, timer, host = cpu.time_calls(*calls, pace), cpu.TIMER, _cpu_overhead(trial, miniature, pace, enter)

    if trial.rules.guards:
        trial.bench.require_intact_bands()
        if captured:
            trial.check_replay(captured.graph.replay, captured.result, arguments)
        del captured
        trial.recheck()
    with _alone(trial, MEASURING_CEILING, unpaced, enter):
        if trial.rules.guards:
            # An operator that nobody described may need only a part of its inputs, as a gather does.
            least = moved if op.bytes_moved or (table.file and not table.own) else trial.bytes_surely_written
            require_possible(trial.device, least, min(times.kernel), min(times.control))
        ceiling = ceiling_gbps(trial.device, moved)
    return Timing(timer, times, host, moved, ceiling, flops, watch.sm_mhz, watch.disturbed)


def _alone(trial: Trial, stage: str, pace: Thunk, enter: Callable[[str], None]) -> AbstractContextManager[Thunk]:
    enter(stage)
    return alone_on(trial.device, pace, lambda is_waiting: enter(WAITING_FOR_DEVICE if is_waiting else stage))


def _cpu_overhead(trial: Trial, miniature: Case | None, pace: Thunk, enter: Callable[[str], None]) -> Paired:
    """A CPU call has no queue to hide its work in, so its fixed cost is read off a miniature."""
    if miniature is None:
        return Paired()
    enter("timing the overhead on a few elements")
    small = Trial(trial.op, miniature, trial.kernel, trial.device, trial.seed, Rules(guards=False))
    try:
        small.check()
    except Exception:  # a sweep need not hold at a shape that it never listed
        return Paired()
    return cpu.time_host(*_calls(small), pace)


def _calls(trial: Trial) -> tuple[Thunk, Thunk]:
    """The kernel and its control read the same memory."""
    args, kwargs = trial.bench.inputs.args, trial.bench.inputs.kwargs
    return partial(trial.kernel, *args, **kwargs), partial(BACKENDS[REFERENCE].kernel(trial.op), *args, **kwargs)
