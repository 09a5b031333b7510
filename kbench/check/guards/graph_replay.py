"""A CUDA graph that does less than a plain call, and so would be timed as too fast."""

from functools import partial

from ...calls.inputs import Arguments, Inputs
from ...calls.invocation import synchronize
from ...calls.memory import skip_if_out_of_memory
from ...calls.outputs import Gradients, collect, new_tensors, repeats_elements
from ...model.outcome import Cause, Stage
from ...model.stops import WrongResult
from ...model.timer import Replay
from ...numerics import elements
from ..expected import Expected
from ..guarded_call import Conditions
from ..judge import ask_judge
from ..memory import POISONS
from ..trials import fails, fails_only_with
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
        self._replay(replay, timed.arguments, values)  # before the reference, whose answer it might find
        expected = fixture.expect(series.draw, values)
        try:
            self._judge(replay, timed.arguments, expected)
        except WrongResult as wrong:
            # If a plain call is wrong on these values too, the graph is not the cause.
            call_after_timing(series, series.draw)
            assert series.last_fresh

            def replay_again() -> None:
                self._replay(replay, timed.arguments, expected.original_inputs)
                self._judge(replay, timed.arguments, expected)

            plain_call = partial(series.repeat_call, expected, Conditions(), known_right=series.last_fresh.digests)
            if fails_only_with(partial(fails, replay_again), partial(fails, plain_call)):
                wrong.amend(cause=Cause.WRONG_REPLAY)
            else:
                wrong.amend(message=", ".join(filter(None, ["in a replay of its graph", wrong.outcome.message])))
            raise

    def _replay(self, replay: Replay, arguments: Arguments, values: Inputs) -> None:
        fixture = self.series.fixture
        fixture.guarded.inputs.refill(values)
        for each in new_tensors(replay.result, arguments):
            is_absent_gradient = isinstance(replay.result, Gradients) and repeats_elements(each)  # kbench's own zeros
            if not is_absent_gradient:
                elements.poison(each, POISONS[0])
        fixture.enter(Stage.REPLAY)
        replay.run()
        synchronize(fixture.device)

    def _judge(self, replay: Replay, arguments: Arguments, expected: Expected) -> None:
        fixture = self.series.fixture
        with skip_if_out_of_memory(fixture.device):
            ask_judge(fixture, replay.result, arguments, expected)
            expected.compare(collect(replay.result, arguments, fixture.written))
