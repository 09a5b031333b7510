"""Times a solution and its baseline from outside their processes, and checks what the timed calls returned.

In each round, the judge writes new random inputs for some calls while the child is paused, resumes it, and pauses it
again once it has copied the results out. The child reports each call's time, and the judge's clock bounds their sum:

    overhead = the judge's time for a round - the sum of the reported times

The baseline's process is trusted, so its rounds show what the overhead should be. A round of the solution with much
more gets at least the median time of the others. If there are too few of those, it gets the judge's time minus the
baseline's overhead. A round counts by its mean, so moving work between calls gains nothing.
The results that are compared with the reference's are from the fastest round. So whatever time the row gets, the
solution was right in a round that took no longer.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from statistics import median
from typing import NamedTuple

import torch

from ..calls.invocation import invocations
from ..check.checker import Checker
from ..check.guarded_call import PLAIN, Observed
from ..check.series import KernelCall
from ..model.outcome import Cause, Stage
from ..model.stops import WrongResult
from ..model.timer import Rounds, Turns
from ..timing.disturbance import GpuMonitor
from ..timing.work import bytes_needed, count_work
from .fixture import RemoteFixture
from .process import KernelProcess
from .replies import distrusting
from .rounds import Round, Sample, Side
from .server import Server

_ROUNDS, _MIN_ROUNDS = 21, 3
_BEST_OF = 3  # consecutive rounds, since a round is a mean, which one stall of the machine can double
_BUDGET_US = 1.5e6  # for one side's calls, after which it takes only the fewest rounds
_ROUND_US = 8_000  # of the baseline's calls: long enough to hide the waking of a process
_MAX_ROUND_US = 250_000  # a far slower solution makes fewer calls than its baseline
_MAX_DRAWING_US = 20_000  # of a round's inputs
_MAX_CALLS = 32
_MAX_QUEUED_SHARE = 0.1  # of a round, beyond which the baseline has competed for its cores
_MAX_ROUND_BYTES = {"cpu": 2**27, "cuda": 2**31}

# A round keeps its reported time if its overhead is at most: FACTOR * the baseline's + SLACK * that time.
_OVERHEAD_FACTOR, _SLACK = 1.5, 0.05


class Baseline(NamedTuple):
    """The measurements of a case's reference, which serve all of its solutions."""

    calls: int  # in a round
    rounds_us: tuple[float, ...]
    overhead_us: float  # for each call
    peak_bytes: int
    flops: int | None
    bytes_read: int
    is_undisturbed: bool  # if False, it is not kept for later solutions

    def confirms(self, taken: Round) -> bool:
        """Whether the outside clock allows the time that a solution reported for a round."""
        return taken.overhead_us <= _OVERHEAD_FACTOR * self.overhead_us + _SLACK * taken.reported_us

    def times_of(self, rounds: Sequence[Round]) -> tuple[list[float], bool]:
        """Returns a solution's time for each round, and whether those are from the outside clock.

        A busy host lengthens the overhead of a round just as a lie does, so the other rounds bound its time.
        """
        confirmed = [each.reported_us for each in rounds if self.confirms(each)]
        if len(confirmed) >= _MIN_ROUNDS:
            floor = median(confirmed)
            return [x.reported_us if self.confirms(x) else max(x.reported_us, floor) for x in rounds], False
        return [
            each.reported_us if self.confirms(each) else each.outside_us - self.overhead_us for each in rounds
        ], True


class SolutionTimer:
    """Takes a solution's rounds on one case, and those of its baseline if they are not known."""

    def __init__(self, fixture: RemoteFixture, lock: Callable[[], Turns], monitor: GpuMonitor) -> None:
        """Takes a function that locks the device at its first call, which comes as late as it can."""
        self._fixture, self._lock, self._monitor = fixture, lock, monitor
        self._side = Side(fixture, fixture.kernel.process, Stage.TIMING)
        self.rounds: list[Round] = []
        self.samples: list[Sample] = []  # of the fastest round
        self._latest: Round | None = None
        self._spent_us = 0.0

    def beside_baseline(self, process: KernelProcess) -> Baseline:
        """Times the reference in `process`. The rounds of the two alternate, so that drift affects both alike."""
        with invocations(values := self._fixture.values(0), self._fixture.op.timed_reference) as (reference,):
            work = count_work(reference.timed(None))
        read = bytes_needed(self._fixture, values, work)
        del reference, values
        side, rounds = Side(self._fixture, process, Stage.REFERENCE), list[Round]()
        max_bytes = _MAX_ROUND_BYTES[self._fixture.device.type]
        with _one_thread():
            side.round(1)  # which pays for the first call
            self._lock()
            calls = _calls_that_fit(side.round(1)[0], max_bytes / side.layout.stride)
            side.round(calls)
            while _wants_more(len(rounds), _ROUNDS, calls * sum(each.outside_us for each in rounds)):
                rounds.append(self._monitor.retry_if_disturbed(partial(side.round, calls))[0])
                if side.layout.stride <= max_bytes:  # or the two would not fit in memory together
                    self._take_round(calls, _ROUNDS)
                    self._side.process.find_descendants()  # a daemon from that round could slow the baseline's next
        self._fixture.enter(Stage.REFERENCE)
        peak, _ = process.ask(Server.profile)
        process.release()
        overhead_us = median(each.overhead_us for each in rounds)
        is_undisturbed = not self._monitor.disturbed
        if self._fixture.device.type == "cpu":
            is_undisturbed = median(each.queued_us / each.outside_us for each in rounds) <= _MAX_QUEUED_SHARE
        rounds_us = tuple(each.reported_us for each in rounds)
        return Baseline(calls, rounds_us, overhead_us, peak, work.flops, read, is_undisturbed)

    def finish(self, baseline: Baseline) -> None:
        """Takes the rounds that are still due, which is all of them if the baseline was timed earlier."""
        self._lock()
        with _one_thread():
            while self._take_round(baseline.calls, len(baseline.rounds_us)):
                pass
            while sum(map(baseline.confirms, self.rounds)) < _MIN_ROUNDS and self._take_round(
                baseline.calls, 2 * _ROUNDS
            ):
                pass

    def _take_round(self, most_calls: int, most_rounds: int) -> bool:
        """Takes one more round of the solution, after a warm-up if it is the first. Returns False if none is due."""
        if not _wants_more(len(self.rounds), most_rounds, self._spent_us):
            return False

        def take() -> list[Sample]:
            affordable = _MAX_ROUND_US / self._latest.outside_us if self._latest else 1
            self._latest, samples = self._side.round(calls := max(min(int(affordable), most_calls), 1))
            self._spent_us += calls * self._latest.outside_us if self.rounds else 0
            return samples

        for _ in range(0 if self.rounds else min(most_calls, 2)):  # one call, and then a whole round
            take()
        self._lock().take()
        samples = self._monitor.retry_if_disturbed(take)
        assert self._latest
        if self._latest.outside_us < min((each.outside_us for each in self.rounds), default=math.inf):
            self.samples = samples
        self.rounds.append(self._latest)
        return True


def row_rounds(solutions: Sequence[float], baselines: Sequence[float]) -> Rounds:
    """Returns the rounds that a row records: as many of each, and the best of every three if there are enough."""
    solutions = solutions[: len(baselines)]
    size = _BEST_OF if len(solutions) >= _BEST_OF * _MIN_ROUNDS else 1
    starts = range(0, len(solutions) - size + 1, size)
    return Rounds(*(tuple(min(each[at : at + size]) for at in starts) for each in (solutions, baselines)))


def check_sample(checker: Checker, sample: Sample) -> None:
    """Shows a timed call to the guards. Raises WrongResult, whose cause says if the values are right when untimed."""
    fixture = checker.fixture
    assert isinstance(fixture, RemoteFixture)
    inputs = fixture.guarded.inputs
    inputs.refill(sample.values)
    for buffer, after in zip(fixture.buffers_of(inputs), sample.written, strict=False):
        buffer.copy_(after)
    with distrusting():
        observed = Observed(fixture.result_over(sample.packed, sample.blocks, inputs), False, [])
    expected = fixture.expect(sample.draw, sample.values)
    try:
        checker.inspect(KernelCall(fixture, observed, expected, PLAIN, "in a timed call", was_timed=True))
    except WrongResult as wrong:
        checker.repeat_call(expected, PLAIN, "on the values of a timed call")
        wrong.amend(cause=Cause.WRONG_WHEN_TIMED, findings=("the same values are right in a call that is not timed",))
        raise


def _calls_that_fit(single: Round, by_memory: float) -> int:
    """Returns the number of calls for each round, from a round of one. It is at least two, unless they are slow."""
    by_time = min(_ROUND_US / single.reported_us, _MAX_DRAWING_US / single.drawing_us, _MAX_CALLS)
    return max(int(min(max(by_time, 2), _MAX_ROUND_US / single.reported_us, by_memory)), 1)


def _wants_more(done: int, most: int, spent_us: float) -> bool:
    return done < most and (done < _MIN_ROUNDS or spent_us < _BUDGET_US)


@contextmanager
def _one_thread() -> Iterator[None]:
    """Keeps the judge to one thread inside the block, since idle ones would spin on the child's cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
