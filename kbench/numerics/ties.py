"""Where values tie, topk, argmax and sort may name any of them.

Indices are fair if they are in range, distinct, and pick the reference's values, in the same order unless
`sorted=False`. Rounded values, such as a router's scores, may differ by three tolerances.
`stable=True` leaves no choice.

The reference is run again with the kernel's own choices, as far as those are fair. All that follows from them, such
as gathered weights or a gradient, is then judged against that run.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.utils.weak import WeakIdKeyDictionary

from .._compat.dispatch import is_mutable, named_arguments
from ..calls.dispatch import is_plain, name_of
from ..calls.inputs import Arguments
from ..calls.outputs import Outputs
from .decisions import SELECTIONS, AtDecisions, Survey
from .pieces import Run

_COPIES = ("_to_copy", "clone", "cat", "stack", "flip")


class _Selection(NamedTuple):
    """One call of an operator such as topk, with the dimension that it selects along moved last."""

    values: torch.Tensor
    indices: torch.Tensor
    places: torch.Tensor  # of each index, among those of all the selections
    dim: int | None  # that it had
    is_ordered: bool


class TieSurvey(Survey):
    """A `Survey` that also follows each selection's indices through views and copies to the outputs."""

    def __init__(self) -> None:
        super().__init__()
        self.made: dict[int, _Selection] = {}
        self.count = 0  # of indices
        self._places = WeakIdKeyDictionary()  # for each element of a storage, or -1

    def places_of(self, tensor: torch.Tensor) -> torch.Tensor | None:
        if not is_plain(tensor) or (places := self._places.get(tensor.untyped_storage())) is None:
            return None
        is_whole = len(places) * tensor.itemsize == tensor.untyped_storage().nbytes()
        return places.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()) if is_whole else None

    def decide(
        self, number: int, operands: list[int], operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        made = super().decide(number, operands, operator, args, kwargs)
        if name_of(operator) in SELECTIONS and not (options := named_arguments(operator, args, kwargs)).get("stable"):
            indices = made if torch.is_tensor(made) else made[1]
            places = torch.arange(self.count, self.count + indices.numel(), device=indices.device).view(indices.shape)
            self._note(indices, places)
            self.count += indices.numel()
            rows = partial(_as_rows, args[0], options["dim"])
            self.made[number] = _Selection(
                rows(args[0].clone()), rows(indices.clone()), rows(places), options["dim"], options.get("sorted", True)
            )
        return made

    def compute(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        made, name = super().compute(operator, args, kwargs), name_of(operator)
        if name == "copy" and (places := self.places_of(args[1])) is not None:
            self._note(made, places)
        elif name in _COPIES:
            given = args[0] if isinstance(args[0], list | tuple) else [args[0]]
            known: list[Any] = list(map(self.places_of, given))
            if all(each is not None for each in known):
                is_plain_copy = name in ("_to_copy", "clone")
                moved = known[0] if is_plain_copy else operator(known[0] if name == "flip" else known, *args[1:])
                self._note(made, moved)
        elif is_mutable(operator) and torch.is_tensor(made) and (places := self.places_of(made)) is not None:
            places.fill_(-1)  # they are other numbers now
        return made

    def _note(self, tensor: torch.Tensor, places: torch.Tensor) -> None:
        storage = tensor.untyped_storage()
        if storage not in self._places:
            self._places[storage] = torch.full((storage.nbytes() // tensor.itemsize,), -1, device=tensor.device)
        if (own := self.places_of(tensor)) is not None:
            own.copy_(places)


def with_choices_of(
    got: Outputs, run: Run, survey: TieSurvey, places: Outputs, leeway: Callable[[int], torch.Tensor]
) -> Run | None:
    """Returns the reference with the kernel's tie-breaks, or None if the kernel broke no tie differently.

    `places` says which selected index each element of an output is.
    """
    device = next(iter(places.values())).device
    named = torch.zeros(survey.count, dtype=torch.int64, device=device)
    is_named = torch.zeros_like(named, dtype=torch.bool)
    for name, each in places.items():
        known = (each >= 0).to(device)
        named[each.to(device)[known]], is_named[each.to(device)[known]] = got[name].to(named)[known], True
    choices = {}
    for number, selection in survey.made.items():
        own = selection.places.to(device)
        shown, picks = (each[own].to(selection.indices.device) for each in (is_named, named))
        if (shown & (picks != selection.indices)).any():
            slack = leeway(number) if number in survey.operands else None
            slack = None if slack is None else _as_rows(slack, selection.dim, slack)
            fair = _fair_choices(selection, picks.where(shown, selection.indices), shown, slack)
            if not torch.equal(fair, selection.indices):
                choices[number] = fair
    return partial(_run_with_choices, run, choices) if choices else None


def _fair_choices(
    selection: _Selection, picks: torch.Tensor, shown: torch.Tensor, slack: torch.Tensor | None
) -> torch.Tensor:
    """Returns `picks`, with the reference's indices in each row where one repeats or selects another value."""
    values, theirs, length = selection.values, selection.indices, selection.values.shape[-1]
    values = values.double() if values.is_floating_point() else values.long()
    within = picks.clamp(0, length - 1)
    uses = torch.zeros_like(values, dtype=torch.int32).scatter_add_(-1, within, shown.int())
    is_fair = (picks == within) & (uses.gather(-1, within) <= 1)
    rivals = theirs
    if not selection.is_ordered:  # each is held against the one of its rank
        ranks = values.gather(-1, within).argsort().argsort()
        rivals = theirs.gather(-1, values.gather(-1, theirs).argsort()).gather(-1, ranks)
    own, wanted = values.gather(-1, within), values.gather(-1, rivals)
    is_equal = (own == wanted) | (own.isnan() & wanted.isnan())
    if slack is not None:
        is_equal |= (own - wanted).abs() <= slack.gather(-1, within).maximum(slack.gather(-1, rivals))
    return picks.where((is_fair & is_equal).all(-1, keepdim=True), theirs)


def _run_with_choices(run: Run, choices: Mapping[int, torch.Tensor], arguments: Arguments) -> Outputs:
    with _WithChoices(choices):
        return run(arguments)


class _WithChoices(AtDecisions):
    def __init__(self, choices: Mapping[int, torch.Tensor]) -> None:
        super().__init__()
        self._choices = choices

    def decide(
        self, number: int, operands: list[int], operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        made = operator(*args, **kwargs)
        if number not in self._choices:
            return made
        rows, picks = partial(_as_rows, args[0], named_arguments(operator, args, kwargs)["dim"]), self._choices[number]
        rows(made if torch.is_tensor(made) else made[1]).copy_(picks)
        if not torch.is_tensor(made):
            rows(made[0]).copy_(rows(args[0]).to(made[0].dtype).gather(-1, picks))
        return made


def _as_rows(source: torch.Tensor, dim: int | None, tensor: torch.Tensor) -> torch.Tensor:
    """Returns a selection's source or result with the selected dimension last. For a result this is a view."""
    if dim is None or not source.dim():
        return tensor.reshape(-1)
    return (tensor if tensor.dim() == source.dim() else tensor.unsqueeze(dim)).movedim(dim, -1)
