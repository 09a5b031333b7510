"""Cached results, and work that is not finished when the call returns."""

from contextlib import suppress
from functools import partial

from ...calls.inputs import independent_parts, make_inputs
from ...calls.memory import skip_if_out_of_memory
from ...calls.outputs import share_memory
from ...calls.torch_state import full_precision
from ...model.call import Tensor
from ...model.outcome import Cause
from ...model.stops import WrongResult
from ..guarded_call import PLAIN, Conditions
from ..memory import POISONS
from ..series import KernelCall
from ..trials import fails, fails_only_with
from .bands import is_repeatable
from .guard import Guard

_FRESH_DRAW = 1  # odd, so its values differ even if the table fixes them
_LATER_DRAW = 7  # another, since a result may land in memory that still holds the one before
_MAX_PARTS_UPDATED = 8  # each costs two calls, and an optimiser's step has hundreds of tensors


class FreshValues(Guard):
    """Calls the kernel on new values in the same buffers, which exposes a cache, and on a stream that is still busy.

    The poison and the guard bands differ from the first call's, so a result that depends on either changes too.
    On the first case with so many tensors, each is also updated alone, since a cache's key may lack its version.
    """

    def make_calls(self) -> None:
        conditions = Conditions(POISONS[1], surroundings=1, busy_stream=True)
        self.series.fresh_call(_FRESH_DRAW, conditions, "on fresh values in the same buffers")
        if self.series.fixture.guarded.met_other_streams:
            conditions = conditions._replace(delays_other_streams=True)
            self.series.fresh_call(_LATER_DRAW, conditions, "with its other stream held up")
        fixture, done = self.series.fixture, self.series.history.partly_updated
        call = fixture.case.call
        if not (len(call.tensors) in done or fixture.writable or self.series.is_empty):
            parts = independent_parts(call)[:_MAX_PARTS_UPDATED]
            for part in parts:
                self._update_alone(part)
            if parts:
                done.add(len(call.tensors))

    def _update_alone(self, part: list[Tensor]) -> None:
        """Calls the kernel with other values in `part`, then gives that alone the fresh values, and judges a call."""
        series, fixture = self.series, self.series.fixture
        assert series.last_fresh
        expected, digests = series.last_fresh
        fresh, inputs = expected.original_inputs, fixture.guarded.inputs
        rest = {spec: buffer for spec, buffer in fresh.buffers.items() if spec not in part}
        with skip_if_out_of_memory(fixture.device), full_precision(fixture.device):
            earlier = make_inputs(fixture.case, fixture.device, fixture.seed, known=rest)
        memory = [inputs.buffers[spec] for spec in part]
        names = [name for name, x in inputs.tensors().items() if any(share_memory(x, each) for each in memory)]
        when = f"after an update of only {', '.join(names[:3])}{' and more' if names[3:] else ''}"

        def update_and_call(only: list[Tensor] | None) -> None:
            fixture.observe(earlier, PLAIN)
            inputs.refill(fresh, only)
            series.repeat_call(expected, PLAIN, when, digests, refills=False)

        try:
            update_and_call(part)
        except WrongResult as wrong:
            alone, together = (partial(fails, partial(update_and_call, each)) for each in (part, None))
            with suppress(Exception):  # the failure stands as it was found
                if is_repeatable(wrong) and fails_only_with(alone, together):
                    finding = "it is right if the other tensors get new versions too"
                    wrong.amend(cause=Cause.STALE_RESULT, findings=(finding,))
            raise


class Completion(Guard):
    """Fails a kernel whose output still changes after the call, because another stream or thread is at work."""

    def inspect(self, call: KernelCall) -> None:
        if not call.observed.changed_later:
            return
        if call.fixture.device.type == "cuda":
            raise WrongResult(Cause.SIDE_STREAM, "the output changed after the current stream was done with the call")
        raise WrongResult(Cause.EARLY_RETURN, "the output changed after the call had returned")
