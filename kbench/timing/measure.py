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
from ..model.timer import Rounds, Thunk, Timer, Timing, Turns
from .ceiling import ceiling_gbps, require_possible_bandwidth
from .cpu import CpuTimer
from .disturbance import GpuMonitor, nvml_sampler
from .flops import peak_tflops, possible_flops
from .lock import exclusive_use
from .peak_memory import peak_bytes
from .rounds import CPU_PACE, REVISIT_PACE, Calls, no_turns
from .trace import trace
from .work import Work, bytes_needed, count_work


def measure(checker: Checker, table: Table, settings: Settings, take_turn: Thunk) -> tuple[Timing, tuple[Remark, ...]]:
    """Times the kernel of a case that has passed, and returns its `Timing` with any remarks for the user.

    Raises `WrongResult` if the timed calls gave a wrong result, or were impossibly fast. `take_turn` is called between
    rounds, and blocks while the other side of a gate takes its own.
    """
    fixture = checker.fixture
    op, device, monitor = fixture.op, fixture.device, GpuMonitor(nvml_sampler(fixture.device))
    # What a table counts is the forward's work.
    stated_bytes, stated_flops = (None, None) if fixture.case.backward else (op.bytes_moved, op.flops)
    with ExitStack() as stack:
        timed = timed_calls(checker, stack)
        # A module's own buffers are copies while it is timed, and its graph reads them again in the replay.
        buffers = list(fixture.kernel.buffers()) if isinstance(fixture.kernel, Module) else []
        arguments = fixture.guarded.inputs.changed(lambda tensor: tensor)  # a refill makes its views anew
        fixture.enter(Stage.COUNTING)
        work = Work(None, False) if settings.is_revisit else count_work(timed.control)
        if stated_bytes:
            moved = int(arguments.apply(stated_bytes))
        else:
            moved = bytes_needed(fixture, arguments, work) + checker.output_bytes
        flops = int(arguments.apply(stated_flops)) if stated_flops and not settings.is_revisit else work.flops
        fixture.enter(Stage.COUNTING)
        turns = stack.enter_context(exclusively(fixture, Stage.TIMING, take_turn))
        peaks = [None if settings.is_revisit else peak_bytes(each, device) for each in timed]
        traced = None
        if device.type == "cuda":
            traced = trace(timed, turns, monitor)  # first, before the other rounds have the card at its power limit
            timer = _gpu_timer(timed, settings.may_capture, monitor)
        else:
            rule = REVISIT_PACE if settings.is_revisit else CPU_PACE
            timer = CpuTimer(timed, partial(_calls_in_miniature, fixture, stack), rule)
        name, calls, host = timer.name, timer.time_calls(turns), timer.time_host(turns)
        leftovers = Timed(arguments, timer.replay)
        del timer, timed  # they hold graphs, results and the values to restore

    if fixture.rules.guards:
        checker.check_after_timing(leftovers)
        del buffers
    with exclusively(fixture, Stage.CEILING, no_turns):
        fastest = min(calls.kernel), min(calls.control)
        if fixture.rules.guards:
            # An operator that nobody described may need only a part of its inputs, as a gather does.
            is_described = stated_bytes or (isinstance(table, BuiltInTable) and not fixture.case.backward)
            require_possible_bandwidth(device, moved if is_described else checker.bytes_surely_written, *fastest)
            if flops:
                flops = possible_flops(fixture, flops, bool(stated_flops), *fastest)
        timing = new_timing(fixture, monitor, name, calls, moved, checker.output_bytes, flops)
    timing = replace(timing, host=host, peak_bytes=peaks[0], control_peak_bytes=peaks[1])
    if isinstance(traced, Remark):
        return timing, (traced,)
    return replace(timing, trace=traced), ()


def new_timing(
    fixture: Fixture, monitor: GpuMonitor, timer: str, calls: Rounds, moved: int, written: int, flops: int | None
) -> Timing:
    """Returns a `Timing` with the device's ceilings. They are measured on first use, so the device must be locked."""
    device, in_tf32 = fixture.device, fixture.precision == "tf32"
    return Timing(
        timer=timer,
        calls=calls,
        host=Rounds(),
        bytes=moved,
        ceiling_gbps=ceiling_gbps(device, moved, written),
        flops=flops,
        sm_mhz=monitor.sm_mhz,
        disturbed=monitor.disturbed,
        peak_tflops=peak_tflops(device, fixture.case.dtype, in_tf32) if flops else None,
    )


def _gpu_timer(calls: Calls, may_capture: bool, monitor: GpuMonitor) -> Timer:
    from .gpu import EventTimer, GraphTimer

    if may_capture and (timer := GraphTimer.capture(calls, monitor)):
        return timer
    return EventTimer(calls, monitor)


def exclusively(fixture: Fixture, stage: Stage, take_turn: Thunk) -> AbstractContextManager[Turns]:
    """Enters `stage` and locks the device. A wait for the lock is a stage of its own, which has no timeout."""
    fixture.enter(stage)
    return exclusive_use(fixture.device, take_turn, lambda waits: fixture.enter(Stage.WAITING if waits else stage))


def _calls_in_miniature(fixture: Fixture, stack: ExitStack) -> Calls | None:
    """Returns the case's calls on inputs of a few elements, or None if the kernel need not accept such a shape."""
    if not (fixture.rules.strict and (miniature := fixture.case.miniature())):
        return None
    fixture.enter(Stage.OVERHEAD)
    rules = Rules(strict=True, guards=False)
    small = Checker(Fixture(fixture.op, miniature, fixture.kernel, fixture.device, fixture.seed, rules))
    try:
        small.check()
    except Exception:  # a sweep need not hold at a shape that it never listed
        return None
    return timed_calls(small, stack)


def timed_calls(checker: Checker, stack: ExitStack) -> Calls:
    """Binds the kernel and its control to the same input memory, which is restored before each call.

    Each call also finds new versions of its inputs. A kernel that caches by version is thus timed on a miss, and a CUDA
    graph, whose replay runs no Python, holds all of its work.
    """
    fixture, restore = checker.fixture, checker.restore_inputs()
    inputs = fixture.guarded.inputs
    sides = stack.enter_context(invocations(inputs, fixture.kernel, fixture.op.timed_reference))
    return Calls(*(each.timed(restore)._replace(expire=inputs.raise_versions) for each in sides))
