"""Checks and times the configurations of a Triton kernel on one case: those of `--tune`, or its autotuner's."""

import itertools
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from .. import emulate
from .._compat.triton.autotuner import configuration_of
from ..calls.inputs import Inputs
from ..check.guarded_call import PLAIN, Conditions
from ..check.trials import as_trial
from ..emulate.autotuners import unfit
from ..loading import tracebacks
from ..model.detail import describe
from ..model.job import Job
from ..model.outcome import Cause, Stage
from ..model.profile import COMPILER_OPTIONS, Axes, Configuration, Failed, Tried, Trying, Tuning, Verdict
from ..model.stops import JobStopped
from ..model.text import one_line, some_of
from ..model.timer import Thunk, TimedCall
from ..runner import Runner
from ..system.limits import cpu_cores
from ..timing import cupti
from ..timing.measure import exclusively, timed_calls
from ..timing.rounds import no_turns
from ..timing.trace import TracedCall
from .cover import WITHIN
from .overrides import Launched, Override, surveying
from .race import Race
from .timeline import checker_of, learn_how_to_call

_COMPILES_PER_CORE = 4  # in one batch, which has --timeout seconds

News = Iterator[Trying | Tuning | Failed | None]


def tunings_of(runner: Runner, job: Job, axes: Axes, slowest: Sequence[str], lost: Mapping[Trying, Tried]) -> News:
    """Yields a `Tuning` for the kernel that has all of `axes`. If that is empty, it yields one per autotuned kernel.

    Of several such kernels, it takes the first in `slowest`. `lost` has the configurations that ended earlier workers.
    """
    learn_how_to_call(runner, job)
    checker = checker_of(runner, job)
    checker.fixture.set_up()
    with ExitStack() as stack:
        call = timed_calls(checker, stack).kernel
        with checker.fixture.calling_kernel():
            call.prepare()
            with surveying() as launched:  # of a backward case, only the backward's kernels
                call.run()
    del call, checker
    wanted = {name for name, _ in axes} - set(COMPILER_OPTIONS)
    suitable = [x for x, each in launched.items() if (wanted <= each.constexprs if axes else each.configs[1:])]
    suitable.sort(key=lambda each: [*slowest, each.__name__].index(each.__name__))
    if axes and not suitable:
        has = "; ".join(f"{x.name} has {some_of(sorted(x.constexprs), 12) or 'none'}" for x in launched.values())
        yield Failed(f"no Triton kernel of the call has all of those constexprs: {has or 'it launches none'}")
    for function in suitable[:1] if axes else suitable:
        if runner.is_process_sound:
            yield from _Tuner(runner, job, function, launched[function], axes).run(lost)


def _has_times(runner: Runner) -> bool:
    return runner.device.type == "cuda"  # a CPU interprets Triton


class _Tuner:
    """Takes one kernel through its configurations on one case."""

    def __init__(self, runner: Runner, job: Job, function: Any, launched: Launched, axes: Axes) -> None:
        self._runner, self._job, self._name, self._is_search = runner, job, launched.name, bool(axes)
        self._override, self._checker = Override(function, launched), checker_of(runner, job)
        if axes:
            names = [name for name, _ in axes]
            every = itertools.product(*(values for _, values in axes))
            self._as_written = launched.configuration(names)
            offered = [tuple(zip(names, each, strict=True)) for each in every]
        else:
            self._as_written, offered = configuration_of(launched.winner), list(map(configuration_of, launched.configs))
        self._configurations = list(dict.fromkeys([self._as_written, *offered]))
        self._fixed = dict(configuration_of(launched.winner)) if axes and launched.winner else {}
        self._tried: dict[Configuration, Tried] = {}

    def run(self, lost: Mapping[Trying, Tried]) -> News:
        self._tried = {x: lost[key] for x in self._configurations if (key := Trying(self._name, x)) in lost}
        due, is_gpu = [x for x in self._configurations if x not in self._tried], _has_times(self._runner)
        expected = self._checker.fixture.set_up()
        best = remeasured = None
        with self._override.applied():
            if is_gpu and Trying(self._name, ()) not in lost:
                yield from self._compile(due, expected.original_inputs)
            for each in due:
                yield Trying(self._name, each)
                self._tried[each] = self._judge(each, partial(self._checker.repeat_call, expected, Conditions()))
                if not self._runner.is_process_sound:
                    return  # the next worker goes on without it
            del expected
            if is_gpu:
                yield from self._race()
                yield from self._confirm_fastest()
                if not self._runner.is_process_sound:
                    return
                if (best := self._fastest()) and self._tried[self._as_written].us:
                    remeasured = yield from self._remeasure(best)
        tried = tuple(self._tried[x]._replace(configuration=self._in_full(x)) for x in self._configurations)
        as_written, best = self._in_full(self._as_written), best and self._in_full(best)
        yield Tuning(self._name, as_written, tried, best, remeasured, tuple(self._notes()))

    def _compile(self, due: Sequence[Configuration], inputs: Inputs) -> News:
        """Compiles configurations in parallel, with one call of the kernel for each batch."""
        batch = _COMPILES_PER_CORE * cpu_cores()
        for at in range(0, len(due), batch):
            yield Trying(self._name, ())  # if the compiler aborts, the next worker compiles them one by one
            self._override.compile_at_next_launch([x for x in due[at : at + batch] if x != self._as_written])
            with suppress(JobStopped):  # this call is not judged, since a configuration's hook may spoil it
                self._checker.fixture.observe(inputs, PLAIN)

    def _select(self, configuration: Configuration) -> None:
        """Replaces nothing for the configuration as written, since a kernel's launches may each have their own."""
        self._override.configuration = () if configuration == self._as_written else configuration

    def _in_full(self, configuration: Configuration) -> Configuration:
        """Adds the values of the autotuner's choice that `--tune` does not name."""
        return tuple((self._fixed | dict(configuration)).items())

    def _judge(self, configuration: Configuration, check: Thunk) -> Tried:
        self._select(configuration)
        try:
            with emulate.recording(), as_trial():
                check()
        except Exception as error:
            outcome = self._runner.outcome_of(error, self._checker.fixture)
            is_unfit = isinstance(tracebacks.root_cause(error), unfit()) or "out of resource" in describe(outcome)
            is_wrong = outcome.status == "fail" and outcome.cause is not Cause.CANNOT_LAUNCH
            verdict = Verdict.UNFIT if is_unfit else Verdict.WRONG if is_wrong else Verdict.ERROR
            return Tried(configuration, verdict, one_line(describe(outcome), 200))
        return Tried(configuration, Verdict.RIGHT)

    def _race(self) -> News:
        right = [each for each, tried in self._tried.items() if tried.verdict is Verdict.RIGHT]
        with self._measuring() as measure:
            race = Race(right, measure)
            yield from (Trying(self._name, each) for each in race.run(drops=self._is_search))
        for each in right:
            self._tried[each] = self._tried[each]._replace(us=race.time_us(each), was_dropped=each not in race.running)

    def _fastest(self) -> Configuration | None:
        timed = {each: tried.us for each, tried in self._tried.items() if tried.us}
        return min(timed, key=timed.__getitem__, default=None)

    def _confirm_fastest(self) -> News:
        """Gives a whole check to each configuration that is nearly the fastest, and so may be recommended."""
        confirmed: set[Configuration] = set()
        while self._runner.is_process_sound and (
            times := {x: tried.us for x, tried in self._tried.items() if tried.us}
        ):
            near = (x for x, us in times.items() if us <= (1 + WITHIN) * min(times.values()) and x not in confirmed)
            if (due := next(near, None)) is None:
                return
            yield Trying(self._name, due)
            confirmed.add(due)
            if (tried := self._judge(due, checker_of(self._runner, self._job).check)).verdict is not Verdict.RIGHT:
                self._tried[due] = tried

    def _remeasure(self, best: Configuration) -> Generator[None, None, tuple[float, float]]:
        """Times the winner beside the kernel as written, in new rounds, since the least of many times is too low."""
        with self._measuring() as measure:
            race = Race(list(dict.fromkeys([self._as_written, best])), measure)
            yield from (None for _ in race.run(drops=False))
        return race.time_us(self._as_written), race.time_us(best)

    @contextmanager
    def _measuring(self) -> Iterator[Callable[[Configuration], float]]:
        """Yields a function that takes one round of the whole call with a configuration, by kernel time if it can."""
        from ..timing.gpu import device_us

        with ExitStack() as stack:
            call: TimedCall = timed_calls(self._checker, stack).kernel
            stack.enter_context(exclusively(self._checker.fixture, Stage.TIMING, no_turns))
            self._select(self._as_written)
            one_round: Callable[[], float] = partial(device_us, call)
            with suppress(cupti.Unavailable):
                one_round = TracedCall(call, stack.enter_context(cupti.tracing())).one_round

            def measure(configuration: Configuration) -> float:
                self._select(configuration)
                return one_round()

            yield measure

    def _notes(self) -> Iterator[str]:
        if followed := " and ".join(sorted(self._override.followed)):
            yield f"The wrapper computes its grid from {followed}, so kbench scaled the grid to match."
        elif self._override.has_fixed_grid and any(each.verdict is Verdict.WRONG for each in self._tried.values()):
            yield "The wrapper's grid stayed as it is. If it depends on a tuned value, make it a function of meta."
