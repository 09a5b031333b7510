"""Records the steps of one call: a GPU's launches from CUPTI's trace, or a CPU's operators."""

import sys
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from statistics import median
from typing import Any
from unittest import mock

import torch

from .._compat.dispatch import without_dispatch_modes
from .._compat.triton.driver import Binary
from .._compat.triton.launches import Run, binary_of, intercepting
from ..calls.cuda_graphs import watching_graphs
from ..calls.dispatch import UNINITIALISED
from ..check.checker import Checker
from ..emulate.inspect.binaries import describe
from ..loading.tracebacks import locate_in
from ..model.detail import REMARKS
from ..model.job import Job
from ..model.outcome import Location, Stage
from ..model.profile import Profile, Step
from ..model.targets import Kernel
from ..model.timer import TimedCall
from ..runner import Runner
from ..stress import case_of
from ..timing import cupti
from ..timing.breakdown import MarkedOperators, short_name
from ..timing.cupti import Activity
from ..timing.measure import exclusively, timed_calls
from ..timing.rounds import ROUND_MS, no_turns, wall_clock_us
from ..timing.trace import Incomplete, TracedCall, between_marks, is_mark, marks
from .occupancy import Multiprocessors, occupancy_of

_CALLS = 9  # each step's time is the median of so many


def checker_of(runner: Runner, job: Job) -> Checker:
    """Returns a checker for a job's case, which has not been set up."""
    return Checker(runner.fixture(case_of(job)))


def learn_how_to_call(runner: Runner, job: Job) -> None:
    """Lets the runner find out whether a wrapper of interpreted kernels needs fake CUDA tensors."""
    if runner.has_triton_kernels and runner.device.type == "cpu" and not runner.has_passed:
        runner.run(case_of(job), job.settings._replace(timed=False))


def profile_of(runner: Runner, job: Job) -> Profile:
    """Returns the steps of the kernel's call and of torch's, on a case that the kernel has passed."""
    learn_how_to_call(runner, job)
    (checker := checker_of(runner, job)).first_call()
    profile = Profile()
    with ExitStack() as stack:
        kernel, control = timed_calls(checker, stack)
        stack.enter_context(exclusively(checker.fixture, Stage.TIMING, no_turns))
        if runner.device.type != "cuda":
            with checker.fixture.calling_kernel():
                profile.steps = _on_cpu(kernel)
            profile.torch_steps = _on_cpu(control)
            return profile
        profile.synchronisations, profile.compiled = _synchronisations(kernel), _compiled(kernel)
        try:
            collect = stack.enter_context(cupti.tracing())
            profile.steps, profile.torch_steps = (_on_gpu(x, collect, profile.compiled) for x in (kernel, control))
        except cupti.Unavailable as problem:
            profile.notes.append(f"No launch is shown: {REMARKS[problem.remark]}.")
    return profile


def _here() -> Location | None:
    return locate_in(traceback.extract_stack(sys._getframe(1)))


def _seeing_triton(see: Callable[[Run], Any]) -> Any:
    """Returns a context in which `see` makes each launch of a Triton kernel, under all of its decorators."""
    if "triton" not in sys.modules:
        return nullcontext()
    return intercepting(lambda run: see(run) if run.layer is run.kernel else run.proceed())


def _on_cpu(call: TimedCall) -> list[Step]:
    """Returns a call's operators. The rest of its time is one more step, unless Triton's interpreter took that."""

    def once(locate: Callable[[], Location | None] = lambda: None) -> list[Step]:
        steps, hook = list[Step](), MarkedOperators(torch.device("cpu"))

        def interpret(run: Run) -> Any:
            steps.append(Step(run.name, location=locate()))
            with without_dispatch_modes():
                return run.proceed()

        hook.on_operator = lambda seen: steps.append(Step(seen.name, 0, seen.us, seen.name, locate()))
        call.prepare()
        with _seeing_triton(interpret), hook:
            call.run()
        return [each for each in steps if each.name.removeprefix("aten::") not in UNINITIALISED]

    located = once(_here)  # apart from the timed calls, since walking the stack evicts the caches
    if any(each.us is None for each in located):
        return [each._replace(us=None) for each in located]
    steps = _typical([located, *(once() for _ in range(_CALLS - 1))])
    # The hook adds a little to each operator, so plain torch code leaves no rest.
    if (rest_us := wall_clock_us(call, 10 * ROUND_MS) - sum(each.us or 0 for each in steps)) > 0:
        steps.append(Step("other code", us=rest_us))
    return [each._replace(start_us=sum(x.us or 0 for x in steps[:at])) for at, each in enumerate(steps)]


def _on_gpu(call: TimedCall, collect: Callable[[], list[Activity]], compiled: Sequence[Kernel]) -> list[Step]:
    try:
        steps = _typical([steps_of(each) for each in TracedCall(call, collect).run(_CALLS)])
    except Incomplete:
        return []
    origins = _origins(call, collect)
    if [name for name, *_ in origins] == [each.name for each in steps]:
        steps = [each._replace(operator=x[1], location=x[2]) for each, x in zip(steps, origins, strict=True)]
    card: Any = torch.cuda.get_device_properties()
    spills = {each.name: each.spills for each in compiled}
    sizes = card.max_threads_per_multi_processor, card.regs_per_multiprocessor, card.shared_memory_per_multiprocessor
    gpu = Multiprocessors(card.multi_processor_count, (card.major, card.minor), *sizes)
    return [
        x._replace(occupancy=occupancy_of(x, gpu), spills=spills.get(x.name, x.spills)) if x.grid else x for x in steps
    ]


def steps_of(activities: Sequence[Activity]) -> list[Step]:
    """Converts the activities of one call, which are sorted by their start."""
    steps = []
    for each in activities:
        step = Step(
            short_name(each), (each.start_ns - activities[0].start_ns) / 1e3, (each.end_ns - each.start_ns) / 1e3
        )
        if used := each.resources:
            step = step._replace(stream=used.stream, grid=used.grid, block=used.block, registers=used.registers)
            step = step._replace(shared=used.shared_bytes, spills=used.local_bytes)
        steps.append(step)
    return steps


def _typical(calls: Sequence[list[Step]]) -> list[Step]:
    """Returns the commonest series of steps among some calls, each with its median start and time."""
    names = [tuple(each.name for each in steps) for steps in calls]
    usual = Counter(names).most_common(1)[0][0]
    return [
        alike[0]._replace(start_us=median(x.start_us for x in alike), us=median(x.us or 0 for x in alike))
        for alike in zip(*(steps for steps, own in zip(calls, names, strict=True) if own == usual), strict=True)
    ]


def _origins(call: TimedCall, collect: Callable[[], list[Activity]]) -> list[tuple[str, str, Location | None]]:
    """Returns the name of each launch of a call, with the operator of torch's that made it and that one's line."""
    hook, lines = MarkedOperators(torch.device("cuda"), *marks()), list[Location | None]()
    hook.on_operator = lambda seen: lines.append(_here())
    call.prepare()
    collect()
    with watching_graphs(), hook:
        call.run()
    activities = collect()
    operators = zip(between_marks(activities), hook.seen, lines, strict=False)
    owners = {each: (operator.name, line) for inside, operator, line in operators for each in inside}
    return [(short_name(each), *owners.get(each, ("", None))) for each in activities if not is_mark(each)]


def _compiled(call: TimedCall) -> list[Kernel]:
    binaries: list[Binary] = []

    def note(run: Run) -> Any:
        if (binary := binary_of(compiled := run.proceed())) and binary not in binaries:
            binaries.append(binary)
        return compiled

    call.prepare()
    with _seeing_triton(note):
        call.run()
    kernels = list(map(describe, binaries))
    return [each for at, each in enumerate(kernels) if each not in kernels[:at]]


def _synchronisations(call: TimedCall) -> list[Location | None]:
    call.prepare()
    with _noting_synchronisations() as lines:
        call.run()
    return lines


@contextmanager
def _noting_synchronisations() -> Iterator[list[Location | None]]:
    """Yields the lines at which the host waits for the GPU. torch warns of each, except `torch.cuda.synchronize`."""
    lines: list[Location | None] = []
    synchronize, before = torch.cuda.synchronize, torch.cuda.get_sync_debug_mode()

    def note(warning: object, *details: object) -> None:
        if "called a synchronizing" in str(warning):
            lines.append(_here())

    def noted(device: Any = None) -> None:
        known = len(lines)
        synchronize(device)
        lines[known:] = [_here()]

    with warnings.catch_warnings(), mock.patch.object(torch.cuda, "synchronize", noted):
        warnings.simplefilter("always")
        warnings.showwarning = note  # type: ignore[assignment]
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield lines
        finally:
            torch.cuda.set_sync_debug_mode(before)
