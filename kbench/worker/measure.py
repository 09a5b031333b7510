"""Times a kernel that passed, and makes sure that what was timed was right too."""

from contextlib import AbstractContextManager
from functools import partial

from ..model.implementation import Rules
from ..model.op import Table
from ..model.outcome import Stage
from ..model.timer import Thunk, Timer, Timing
from ..sources.tables import BuiltInTable
from .check.checker import Checker
from .check.fixture import Fixture
from .inputs import Arguments
from .timing import nvml
from .timing.ceiling import bytes_read, ceiling_gbps, require_possible
from .timing.cpu import CpuTimer
from .timing.disturbance import GpuMonitor
from .timing.lock import exclusive_use
from .timing.rounds import Calls, no_turns


def measure(checker: Checker, table: Table, may_capture: bool, take_turn: Thunk) -> Timing:
    checker.restore_inputs()
    fixture = checker.fixture
    op, inputs, device = fixture.op, fixture.guarded.inputs, fixture.device
    fixture.enter(Stage.COUNTING)
    arguments = Arguments(inputs.args, inputs.kwargs)
    moved = int(arguments.apply(op.bytes_moved)) if op.bytes_moved else bytes_read(arguments) + checker.output_bytes
    flops = int(arguments.apply(op.flops)) if op.flops else None

    monitor = GpuMonitor(nvml.sampler(device))
    with _exclusively(fixture, Stage.TIMING, take_turn) as take_turn:
        timer = _choose_timer(fixture, may_capture, monitor)
        name, calls, host = timer.name, timer.time_calls(take_turn), timer.time_host(take_turn)

    if fixture.rules.guards:
        fixture.guarded.require_intact_bands()
        if timer.replay:
            checker.check_replay(timer.replay, arguments)
        del timer  # a graph holds a result's memory
        checker.check_after_timing()
    with _exclusively(fixture, Stage.CEILING, no_turns):
        if fixture.rules.guards:
            # An operator that nobody described may need only a part of its inputs, as a gather does.
            least = moved if op.bytes_moved or isinstance(table, BuiltInTable) else checker.bytes_surely_written
            require_possible(device, least, min(calls.kernel), min(calls.control))
        ceiling = ceiling_gbps(device, moved)
    return Timing(name, calls, host, moved, ceiling, flops, monitor.sm_mhz, monitor.disturbed)


def _choose_timer(fixture: Fixture, may_capture: bool, monitor: GpuMonitor) -> Timer:
    if fixture.device.type != "cuda":
        return CpuTimer(_calls(fixture), partial(_calls_in_miniature, fixture))
    from .timing.gpu import EventTimer, GraphTimer

    return (may_capture and GraphTimer.capture(_calls(fixture), monitor)) or EventTimer(_calls(fixture), monitor)


def _exclusively(fixture: Fixture, stage: Stage, take_turn: Thunk) -> AbstractContextManager[Thunk]:
    fixture.enter(stage)
    return exclusive_use(fixture.device, take_turn, lambda waits: fixture.enter(Stage.WAITING if waits else stage))


def _calls_in_miniature(fixture: Fixture) -> Calls | None:
    """A user's kernel need not take a shape that no table lists."""
    if not (fixture.rules.strict and (miniature := fixture.case.miniature())):
        return None
    fixture.enter(Stage.OVERHEAD)
    small = Fixture(
        fixture.op, miniature, fixture.kernel, fixture.device, fixture.seed, Rules(strict=True, guards=False)
    )
    try:
        Checker(small).check()
    except Exception:  # a sweep need not hold at a shape that it never listed
        return None
    return _calls(small)


def _calls(fixture: Fixture) -> Calls:
    """The kernel and its control read the same memory."""
    args, kwargs = fixture.guarded.inputs.args, fixture.guarded.inputs.kwargs
    return Calls(partial(fixture.kernel, *args, **kwargs), partial(fixture.op.timed_reference, *args, **kwargs))
