"""A CUDA graph that does less than a plain call, and so would be timed as too fast."""

from ...calls.invocation import synchronize
from ...calls.memory import skip_if_out_of_memory
from ...calls.outputs import Gradients, collect, new_tensors, repeats_elements
from ...model.outcome import Cause, Stage
from ...model.stops import WrongResult
from ...numerics import elements
from ..judge import ask_judge
from ..memory import POISONS
from .guard import Guard, Timed
from .wear import call_after_timing

_REPLAY_DRAW = 3  # odd, and used by no earlier call


class GraphReplay(Guard):
    """Replays the graph that was timed on new values and poisoned outputs, and compares its result."""

    def after_timing(self, timed: Timed) -> None:
        replay, timed.replay = timed.replay, None  # the graph's memory is freed before the next guard's call
        if not replay:
            return
        series, fixture = self.series, self.series.fixture
        series.draw = _REPLAY_DRAW if fixture.guarded.inputs.all_on_device else 0
        values = fixture.values(series.draw)
        fixture.guarded.inputs.refill(values)
        for each in new_tensors(replay.result, timed.arguments):
            is_absent_gradient = isinstance(replay.result, Gradients) and repeats_elements(each)  # kbench's own zeros
            if not is_absent_gradient:
                elements.poison(each, POISONS[0])
        fixture.enter(Stage.REPLAY)
        replay.run()
        synchronize(fixture.device)
        expected = fixture.expect(series.draw, values)
        try:
            with skip_if_out_of_memory(fixture.device):
                ask_judge(fixture, replay.result, timed.arguments, expected)
                expected.compare(collect(replay.result, timed.arguments, fixture.written))
        except WrongResult as wrong:
            call_after_timing(series)  # if plain calls are wrong by now too, the graph is not the cause
            wrong.amend(cause=Cause.WRONG_REPLAY)
            raise
