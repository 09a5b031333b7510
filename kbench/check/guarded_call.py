"""One call of a kernel under chosen conditions, always on the same memory."""

import threading
import time
from collections.abc import Callable, Collection
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

import torch

from ..calls.dispatch import is_plain
from ..calls.inputs import Inputs
from ..calls.invocation import invoke
from ..calls.outputs import collect, returned
from ..model.outcome import Cause
from ..model.stops import WrongResult
from ..numerics.elements import digests, identical
from . import bands, streams
from .allocations import POISONS, Allocations
from .bands import BandedBuffer

_LEAST_BANDED_BYTES = 2**28
_STRAGGLERS_S = 0.1  # for threads that a call leaves running to show whether they were done


class Conditions(NamedTuple):
    poison: int | None = POISONS[0]  # None leaves the kernel's allocations alone
    surroundings: int = 0  # what the inputs' guard bands hold: NaN, noise or zeros, in rotation
    busy_stream: bool = False  # so that the inputs arrive late, and the outputs are taken at once
    delays_other_streams: bool = False
    on_default_stream: bool = False  # which is then the busy one
    accumulates: bool = False  # each input that has a gradient has a `.grad` already, as in gradient accumulation


class Observed(NamedTuple):
    result: Any  # or the exception, for a call that should be refused
    changed_later: bool  # its outputs, once it had returned
    allocated: list[BandedBuffer]


class Overrun(WrongResult):
    def __init__(self, damage: bands.Damage, what: str) -> None:
        super().__init__(Cause.STRAY_WRITE, f"{damage.words} {what}")
        self.may_go_further = damage.may_go_further


class GuardedInputs:
    """The kernel's own copy of a case's inputs."""

    def __init__(self, source: Inputs, device: torch.device, banded: bool, elements: int) -> None:
        """Copies the inputs, between guard bands if `banded`.

        Without bands each buffer is allocated to the byte, so that a memory checker sees any overrun.
        """
        self._device = device
        self.met_other_streams = False
        self._most_banded_bytes = max(_LEAST_BANDED_BYTES, 8 * elements)
        self._bands = {
            spec: BandedBuffer(each.nbytes, each.device)
            for spec, each in source.buffers.items()
            if banded and each.numel()
        }
        buffers = {
            spec: self._bands[spec].tensor(each.dtype, each.shape, (1,)).copy_(each)
            if spec in self._bands
            else each.clone()
            for spec, each in source.buffers.items()
        }
        self.inputs = Inputs(source.call, buffers)
        self._surround(0)

    def call(
        self,
        kernel: Callable[..., Any],
        values: Inputs | None,
        conditions: Conditions,
        written: Collection[str],
        in_place: bool,
        is_refusal: Callable[[Exception], bool],
    ) -> Observed:
        """Calls the kernel once under `conditions`, and returns what was observed.

        Without `values`, the inputs stay as they are. `in_place` says that the kernel may write to some.
        """
        self._surround(conditions.surroundings)

        def synchronize() -> None:
            if not conditions.busy_stream:
                streams.synchronize(self._device)

        allocations = Allocations(conditions.poison or 0, self._device, self._most_banded_bytes, synchronize)
        at_return, threads = None, set(threading.enumerate())
        busy = streams.busy_stream(self._device, conditions.delays_other_streams, conditions.on_default_stream)
        with busy if conditions.busy_stream else nullcontext(set[int]()) as other_streams:
            if values:
                self.inputs.refill(values)
            synchronize()
            try:
                with nullcontext() if conditions.poison is None else allocations:
                    result = invoke(kernel, self.inputs, conditions.accumulates, in_place)
            except Exception as error:
                if not is_refusal(error):
                    raise
                result = error.with_traceback(None)
            started = set(threading.enumerate()) - threads
            if conditions.busy_stream or started:
                at_return = digests(collect(result, self.inputs, written))
        deadline = time.monotonic() + _STRAGGLERS_S
        for thread in started:
            with suppress(RuntimeError):  # one that Python did not start
                thread.join(max(deadline - time.monotonic(), 0))
        streams.synchronize(self._device)  # a fault on the device is no refusal, and belongs to this call
        self.met_other_streams |= bool(other_streams)
        changed_later = bool(at_return and not identical(at_return, digests(collect(result, self.inputs, written))))
        return Observed(result, changed_later, allocations.banded)

    def require_intact_bands(self, observed: Observed | None = None) -> None:
        results = returned(observed.result) if observed else {}
        for each in [*(observed.allocated if observed else ()), *self._bands.values()]:
            if damage := each.damage():
                named = {**results, **self.inputs.tensors()}.items()
                owners = (name for name, x in named if isinstance(x, torch.Tensor) and is_plain(x) and each.holds(x))
                raise Overrun(damage, next(owners, "a tensor that it allocated"))

    def _surround(self, surroundings: int) -> None:
        for index, each in enumerate(self._bands.values()):
            device, byte = each.inside.device, (0xFF, None, 0)[surroundings % 3]
            each.fill_bands(bands.noise(index, device) if byte is None else bands.uniform(byte, device))
