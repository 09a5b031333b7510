"""The judge's part of a round of timing: new inputs before it, the outside clock around it, and samples after it."""

import secrets
import time
from typing import NamedTuple

import torch

from ..calls.inputs import Inputs
from ..calls.invocation import synchronize
from ..calls.memory import skip_if_out_of_memory
from ..model.outcome import Cause, Stage
from ..model.stops import WrongResult
from ..system.threads import queued_ns
from .fixture import RemoteFixture
from .packing import Packed, aligned, copied_blocks, inputs_at
from .process import KernelProcess
from .replies import distrusting
from .server import Server
from .timed_calls import Layout, RoundReport

_MIN_US = 1e-3  # a clock may not tick during a call that does nothing
MAX_US = 1e12  # a longer time, or a NaN, is made up

# A solution that skips half of its calls, and lies about which was the fastest, gets past these 1 time in 8.
_RANDOM_SAMPLES = 3
_MAX_ATTEMPTS = 4  # at a round whose results did not fit, or overwrote each other


class Sample(NamedTuple):
    """One timed call, copied out of the child's reach."""

    draw: int
    values: Inputs
    packed: Packed
    blocks: list[torch.Tensor]
    written: list[torch.Tensor]  # all the input buffers after the call, if the operator writes any


class Round(NamedTuple):
    """The times of a round, each divided by its number of calls."""

    reported_us: float  # by the child, of the calls alone
    outside_us: float  # by the judge, from resuming the child to pausing it
    drawing_us: float  # that the judge took to make the inputs
    queued_us: float  # that the child's threads waited for a core

    @property
    def overhead_us(self) -> float:
        return self.outside_us - self.reported_us


class Side:
    """Takes the rounds of one child on one case, in the given `stage`."""

    def __init__(self, fixture: RemoteFixture, process: KernelProcess, stage: Stage) -> None:
        self._fixture, self.process, self._stage, self._spec = fixture, process, stage, fixture.spec
        assert self._spec.call
        self.layout = Layout(self._spec.call, aligned(fixture.result_bytes + 1))

    def round(self, count: int) -> tuple[Round, list[Sample]]:
        """Times `count` calls. The samples are the call that is said to be the fastest, and some at random."""
        fixture, process = self._fixture, self.process
        fixture.enter(self._stage)
        for _ in range(_MAX_ATTEMPTS):
            memory = process.memory(count * self.layout.stride)
            process.ask(Server.prepare_round, self._spec, self.layout.result_bytes, count)
            process.find_descendants()
            queued_before_ns, drawing_ns = queued_ns(process.pid), time.perf_counter_ns()
            draws = self._fill(memory, count)
            report = process.ask(Server.run_round, count, process.reuses_output)
            began_ns, ended_ns = process.times_ns
            with skip_if_out_of_memory(fixture.device), distrusting():
                if not self._is_usable(report, count):
                    continue
                fastest = min(range(count), key=report.times_us.__getitem__)
                chosen = {fastest, *secrets.SystemRandom().sample(range(count), min(_RANDOM_SAMPLES, count))}
                samples = [self._sample(memory, each, *draws[each], report.results[each]) for each in chosen]
            # Kernels that a paused child has queued still run. So its round lasts until the judge has its copies.
            if fixture.device.type == "cuda":
                synchronize(fixture.device)
                ended_ns = time.perf_counter_ns()
            spans_ns = ended_ns - began_ns, began_ns - drawing_ns, queued_ns(process.pid) - queued_before_ns
            return Round(
                max(sum(report.times_us) / count, _MIN_US), *(each / 1e3 / count for each in spans_ns)
            ), samples
        raise WrongResult(Cause.WRONG_FORM, "its results grow in every timed round")

    def _fill(self, memory: torch.Tensor, count: int) -> list[tuple[int, Inputs]]:
        """Writes inputs that no process has seen or could predict, and returns each call's draw and values."""
        fixture, draws = self._fixture, []
        for index in range(count):
            draw = 2 * secrets.randbits(30) + 1
            draws.append((draw, values := fixture.values(draw)))
            fixture.copy_to(memory, index * self.layout.stride, values)
        fixture.hand_over()
        return draws

    def _is_usable(self, report: RoundReport, count: int) -> bool:
        """Whether each result of a round was saved. If not, this adjusts the next one."""
        if not (len(report.times_us) == len(report.results) == count and all(0 <= x < MAX_US for x in report.times_us)):
            raise WrongResult(Cause.TAMPERED, "its process reported times that cannot be")
        largest = max(report.results, key=lambda each: each.size)
        self._fixture.require_plausible(largest)
        if largest.size > self.layout.result_bytes:
            self.layout = self.layout._replace(result_bytes=2 * largest.size)
            return False
        was_overwritten = report.reuses_output and not self.process.reuses_output
        self.process.reuses_output |= report.reuses_output
        return not was_overwritten

    def _sample(self, memory: torch.Tensor, index: int, draw: int, values: Inputs, packed: Packed) -> Sample:
        layout = self.layout
        written = (
            inputs_at(layout.call, memory, index * layout.stride).buffers.values() if self._fixture.written else ()
        )
        blocks = copied_blocks(packed, layout.result_at(memory, index))
        return Sample(draw, values, packed, blocks, [each.clone() for each in written])
