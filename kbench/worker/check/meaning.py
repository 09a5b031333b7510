"""Whether the reference gives a meaningful answer on inputs that `--stress` made, which nobody vouched for."""

from typing import Any, NoReturn

import torch

from ...model.outcome import Cause
from ...model.stops import Skipped
from ...model.sweeps import Case
from ..numerics import elements
from ..numerics.decisions import AtDecisions, cast_target, name_of
from ..numerics.reference_outputs import ReferenceOutputs
from ..numerics.runs import SimulatedRuns, finite

_MOST_ERROR = 1 / 8  # of an output's largest value


def require_meaningful(reference: ReferenceOutputs, case: Case) -> None:
    """Raises Skipped."""
    assert case.stress
    floats = {name: each for name, each in reference.outputs.items() if each.is_floating_point() and each.numel()}
    for part in (
        x[window].float() if x.itemsize == 1 else x[window]
        for x in floats.values()
        for window in elements.windows(x.shape)
    ):
        if part.isnan().any():
            _skip("gives NaN")
        # One that is only passed on has a meaning, as in a sort or behind a mask.
        if (part.isposinf() if case.stress.masks else part.isinf()).any() and not reference.unique:
            _skip("gives an infinity")
    if case.stress.changes_form or case.elements > elements.LARGE or not reference.outputs:
        return
    with _DefinedDecisions():
        reference.run(reference.inputs().with_copies_of(reference.written))
    runs = SimulatedRuns(reference.run, reference.inputs(), floats)
    if floats and _are_far_apart(floats, runs.exact):
        _skip("loses most of its own precision")
    if floats and case.backward and _are_far_apart(runs.jittered(), runs.exact):
        _skip("has no one gradient, as at a tie or a kink,")


def _are_far_apart(outputs: dict[str, torch.Tensor], exact: dict[str, torch.Tensor]) -> bool:
    pairs = ((finite(outputs[name].double()), finite(each)) for name, each in exact.items() if name in outputs)
    return any((got - wanted).abs().max() > _MOST_ERROR * wanted.abs().max() for got, wanted in pairs)


class _DefinedDecisions(AtDecisions):
    """An integer result hides a NaN or an overflow behind it."""

    def decide(
        self, number: int, operands: list[int], operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        operand, target = args[operands[0]], cast_target(operator, args, kwargs)
        if operand.isnan().any():
            _skip("decides by a NaN")
        if target and name_of(operator) != "view":
            limits = torch.finfo(target) if target.is_floating_point else torch.iinfo(target)
            if operand.min() <= limits.min - 1.0 or operand.max() >= limits.max + 1.0:
                _skip(f"casts a value that {target} cannot hold")
        return operator(*args, **kwargs)


def _skip(what: str) -> NoReturn:
    raise Skipped(Cause.MEANINGLESS, f"the reference {what} on these values")
