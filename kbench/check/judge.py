"""Calls a table's own `judge`, for an operator with many right answers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..calls.inputs import Arguments, is_inexact
from ..calls.outputs import as_stored, collect
from ..calls.torch_state import full_precision
from ..loading import tracebacks
from ..model.call import RESULT
from ..model.outcome import Cause, Stage
from ..model.stops import WrongResult
from ..model.text import one_line
from ..numerics import elements
from ..numerics.whereabouts import summarise
from .expected import Expected
from .fixture import Fixture
from .memory import POISONS


def ask_judge(fixture: Fixture, result: Any, inputs: Arguments, expected: Expected) -> None:
    """Raises WrongResult if the operator has a judge, and that rejects the result."""
    if fixture.judge:
        fixture.enter(Stage.JUDGING)
        with full_precision(fixture.device):
            _ask(fixture.judge, result, inputs, expected)
        fixture.enter(Stage.COMPARING)


def _ask(judge: Callable[..., object], result: Any, inputs: Arguments, expected: Expected) -> None:
    """Calls the judge. If the operator returns nothing, the judge gets the arguments that were written."""
    _require_written(collect(result, inputs, expected.written), expected)
    got, wanted, original = result, expected.result, expected.original_inputs
    if wanted is None:
        got, wanted = (_written(each, expected) for each in (inputs, expected.inputs))
    try:
        answer = judge(got, wanted, *original.args, **original.kwargs)
    except AssertionError as error:
        location = tracebacks.locate(error)
        said = one_line(str(error), 300) or (location.source if location else "")
        raise WrongResult(Cause.WRONG_VALUES, f"the judge says: {said or 'no'}") from None
    if isinstance(answer, bool | np.bool_ | torch.Tensor) and not torch.as_tensor(answer).all():
        raise WrongResult(Cause.WRONG_VALUES, "the judge returned False")


def _written(inputs: Arguments, expected: Expected) -> Any:
    tensors = tuple(as_stored(None, inputs, expected.written).values())
    return tensors[0] if len(tensors) == 1 else tensors


def _require_written(got: dict[str, torch.Tensor], expected: Expected) -> None:
    """Raises WrongResult if an output still holds poison, a NaN that would slip through many a judge's test."""
    for name, each in got.items():
        if is_inexact(each) and each.numel():
            poisoned = (elements.bits(each) == elements.poison_word(each, POISONS[0])) & ~expected.outputs[name].isnan()
            if poisoned.any():
                wrong = summarise(poisoned, each, expected.outputs[name], "" if name == RESULT else name)
                raise WrongResult(Cause.UNWRITTEN_OUTPUT, elements=wrong._replace(state="poisoned"))
