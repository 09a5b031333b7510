"""Cached results, and work that is not finished when the call returns."""

from ...model.outcome import Cause
from ...model.stops import WrongResult
from ..guarded_call import Conditions
from ..memory import POISONS
from ..series import KernelCall
from .guard import Guard

_FRESH_DRAW = 1  # odd, so its values differ even if the table fixes them


class FreshValues(Guard):
    """Calls the kernel on new values in the same buffers, which exposes a cache, and on a stream that is still busy.

    The poison and the guard bands differ from the first call's, so a result that depends on either changes too.
    """

    def make_calls(self) -> None:
        conditions = Conditions(POISONS[1], surroundings=1, busy_stream=True)
        self.series.fresh_call(_FRESH_DRAW, conditions, "on fresh values in the same buffers")
        if self.series.fixture.guarded.met_other_streams:
            conditions = conditions._replace(delays_other_streams=True)
            self.series.fresh_call(_FRESH_DRAW, conditions, "with its other stream held up")


class Completion(Guard):
    """Fails a kernel whose output still changes after the call, because another stream or thread is at work."""

    def inspect(self, call: KernelCall) -> None:
        if not call.observed.changed_later:
            return
        if call.fixture.device.type == "cuda":
            raise WrongResult(Cause.SIDE_STREAM, "the output changed after the current stream was done with the call")
        raise WrongResult(Cause.EARLY_RETURN, "the output changed after the call had returned")
