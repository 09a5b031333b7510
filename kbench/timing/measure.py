"""Times a kernel that passed, and makes sure that what was timed was right too."""

from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial

from torch.nn import Module

from ..calls.invocation import invocations
from ..check.checker import Checker
from ..check.fixture import Fixture
from ..check.guards.guard import Timed
from ..formats.tables import BuiltInTable
from ..model.implementation import Rules
from ..model.job import Settings
from ..model.op import Table
from ..model.outcome import Remark, Stage
from ..model.timer import Thunk, Timer, Timing, Turns
from . import nvml
from .ceiling import bytes_read, ceiling_gbps, require_possible
from .cpu import CpuTimer
from .disturbance import GpuMonitor
from .flops import count_flops, peak_tflops
from .lock import exclusive_use
from .peak_memory import peak_bytes
from .rounds import CPU_PACE, REVISIT_PACE, Calls, no_turns
from .shortcuts import possible_flops
from .trace import trace


def measure(checker: Checker, table: Table, settings: Settings, take_turn: Thunk) -> tuple[Timing, tuple[Remark, ...]]:
    fixture = checker.fixture
    op, device, monitor = fixture.op, fixture.device, GpuMonitor(nvml.sampler(fixture.device))
    # What a table counts is the forward's work.
    stated_bytes, stated_flops = (None, None) if fixture.case.backward else (op.bytes_moved, op.flops)
    with ExitStack() as stack:
        timed = _calls(checker, stack)
        # A module's own buffers are copies while it is timed, and its graph reads them again in the replay.
        buffers = list(fixture.kernel.buffers()) if isinstance(fixture.kernel, Module) else []
        arguments = fixture.guarded.inputs.changed(lambda tensor: tensor)  # a refill makes its views anew
        fixture.enter(Stage.COUNTING)
        if stated_bytes:
            moved = int(arguments.apply(stated_bytes))
        else:
            moved = bytes_read(arguments, fixture.destinations) + checker.output_bytes
        flops = None
        if not settings.is_revisit:
            flops = int(arguments.apply(stated_flops)) if stated_flops else count_flops(timed.control)
        turns = stack.enter_context(_exclusively(fixture, Stage.TIMING, take_turn))
        peaks = [None if settings.is_revisit else peak_bytes(each, device) for each in timed]
        traced = None
        if device.type == "cuda":
            traced = trace(timed, turns, monitor)  # first, before the other rounds have the card at its power limit
            timer = _gpu_timer(timed, settings.may_capture and fixture.rules.any_stream, monitor)
        else:
            pace = REVISIT_PACE if settings.is_revisit else CPU_PACE
            timer = CpuTimer(timed, partial(_calls_in_miniature, fixture, stack), pace)
        name, calls, host = timer.name, timer.time_calls(turns), timer.time_host(turns)
        leftovers = Timed(arguments, timer.replay)
        del timer, timed  # they hold graphs, results and the values to restore

    if fixture.rules.guards:
        checker.check_after_timing(leftovers)
        del buffers
    with _exclusively(fixture, Stage.CEILING, no_turns):
        fastest = min(calls.kernel), min(calls.control)
        if fixture.rules.guards:
            # An operator that nobody described may need only a part of its inputs, as a gather does.
            is_described = stated_bytes or (isinstance(table, BuiltInTable) and not fixture.case.backward)
            require_possible(device, moved if is_described else checker.bytes_surely_written, *fastest)
            if flops:
                flops = possible_flops(fixture, flops, bool(stated_flops), *fastest)
        ceiling = ceiling_gbps(device, moved)
        peak = peak_tflops(device, fixture.case.dtype, fixture.precision == "tf32") if flops else None
    timing = Timing(
        name, calls, host, moved, ceiling, flops, monitor.sm_mhz, monitor.disturbed, peak, peaks[0], peaks[1]
    )
    if isinstance(traced, Remark):
        return timing, (traced,)
    return replace(timing, trace=traced), ()


def _gpu_timer(calls: Calls, may_capture: bool, monitor: GpuMonitor) -> Timer:
    from .gpu import EventTimer, GraphTimer

    return (may_capture and GraphTimer.capture(calls, monitor)) or EventTimer(calls, monitor)


def _exclusively(fixture: Fixture, stage: Stage, take_turn: Thunk) -> AbstractContextManager[Turns]:
    fixture.enter(stage)
    return exclusive_use(fixture.device, take_turn, lambda waits: fixture.enter(Stage.WAITING if waits else stage))


def _calls_in_miniature(fixture: Fixture, stack: ExitStack) -> Calls | None:
    """A user's kernel need not take a shape that no table lists."""
    if not (fixture.rules.strict and (miniature := fixture.case.miniature())):
        return None
    fixture.enter(Stage.OVERHEAD)
    rules = Rules(strict=True, guards=False)
    small = Checker(Fixture(fixture.op, miniature, fixture.kernel, fixture.device, fixture.seed, rules))
    try:
        small.check()
    except Exception:  # a sweep need not hold at a shape that it never listed
        return None
    return _calls(small, stack)


def _calls(checker: Checker, stack: ExitStack) -> Calls:
    """The kernel and its control read the same memory, and both find it restored."""
    fixture, restore = checker.fixture, checker.restore_inputs()
    sides = stack.enter_context(invocations(fixture.guarded.inputs, fixture.kernel, fixture.op.timed_reference))
    return Calls(*(each.timed(restore) for each in sides))
