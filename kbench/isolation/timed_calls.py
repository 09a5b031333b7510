"""A child's part of a round of timing: back-to-back calls on inputs in shared memory, and a copy of each result."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from .._compat.overrides import without_modes
from ..calls.invocation import synchronize
from ..check.cache.process_state import are_tensors_patched
from ..model.call import Call
from ..model.op import Prepared
from ..system.garbage import without_gc
from ..system.threads import move_to_first_core
from .barrier import context_barrier
from .packing import Packed, Packer, input_bytes, inputs_at

_L2_FLUSH_WORDS = 2**26  # 256 MB, as in Triton's `do_bench`; about 80 µs of a call's host time hides behind it
_LEAD_IN_FLUSHES = 4  # before a round, since a process that has just been resumed is slow to launch its first kernels


class Layout(NamedTuple):
    """The places of a round's calls in shared memory. Each has its arguments, and then room for its result."""

    call: Call
    result_bytes: int

    @property
    def stride(self) -> int:
        return input_bytes(self.call) + self.result_bytes

    def result_at(self, memory: torch.Tensor, index: int) -> torch.Tensor:
        return memory[(index + 1) * self.stride - self.result_bytes :][: self.result_bytes]


class RoundReport(NamedTuple):
    """What a child says of a round."""

    times_us: list[float]
    results: list[Packed]  # one that is larger than its room was not written
    reuses_output: bool


class TimedCalls:
    """Makes the rounds of one kernel on one case."""

    def __init__(
        self,
        kernel: Callable[..., Any],
        layout: Layout,
        memory: torch.Tensor,
        # Bound before the solution is imported, so that replacing them in their modules has no effect.
        clock: Callable[[], int] = time.perf_counter_ns,
        event: type[torch.Event] = torch.Event,
    ) -> None:
        self.layout, self._kernel, self._device, self._clock = layout, kernel, memory.device, clock
        places = range(len(memory) // layout.stride)
        self.inputs = [inputs_at(layout.call, memory, each * layout.stride) for each in places]
        self._results = [layout.result_at(memory, each) for each in places]
        self._held: list[object] = []  # until the next round, so that freeing it is no part of this one
        self._events = []
        if memory.is_cuda:
            self._events = [[event(self._device, enable_timing=True) for _ in range(2)] for _ in places]
            self._flushed = memory.new_empty(_L2_FLUSH_WORDS, dtype=torch.int32)
            self._barrier = context_barrier()

    def prepare(self, count: int) -> None:
        """Does all that can be done before the judge writes the values of the next `count` calls."""
        self._held, self._copying_ns = [], 0
        for each in self.inputs[:count]:
            each.raise_versions()
            if isinstance(self._kernel, Prepared):
                self._kernel.prepare()
        synchronize(self._device)

    def run(self, count: int, reuses_output: bool) -> RoundReport:
        """Makes the calls, and then copies their results. If the kernel `reuses_output`, each is copied at once."""
        times_us, results, packers = [], [], []
        with without_gc():
            if self._events:
                for _ in range(_LEAD_IN_FLUSHES):
                    self._flushed.zero_()
            else:
                move_to_first_core()
            for index in range(count):
                result, time_us = self._call(index)
                results.append(result)
                times_us.append(time_us)
                if reuses_output:
                    packers.append(self._copy(index, result))
            packers = packers or [self._copy(*each) for each in enumerate(results)]
            if self._events:
                synchronize(self._device)
                times_us = [1e3 * start.elapsed_time(end) for start, end in self._events[:count]]
        if are_tensors_patched():  # its own code may then have run during the copies
            times_us = [each + self._copying_ns / 1e3 / count for each in times_us]
        self._held = [results, packers]
        addresses = [address for each in packers for address in each.addresses]
        return RoundReport(times_us, [each.packed for each in packers], len(set(addresses)) < len(addresses))

    def _call(self, index: int) -> tuple[Any, float]:
        kernel, arguments, clock = self._kernel, self.inputs[index], self._clock
        if self._events:
            self._flushed.zero_()
            self._events[index][0].record()
            self._barrier()  # so that work on any stream lies between the two events
        began = clock()
        result = kernel(*arguments.args, **arguments.kwargs)
        ended = clock()
        if self._events:
            self._barrier()
            self._events[index][1].record()
        return result, (ended - began) / 1e3

    def _copy(self, index: int, result: Any) -> Packer:
        began = self._clock()
        with without_modes():
            packer = Packer(result, list(self.inputs[index].buffers.values()))
            if packer.packed.size <= self.layout.result_bytes:
                packer.write(self._results[index])
        self._copying_ns += self._clock() - began
        return packer
