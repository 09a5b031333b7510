"""Where values tie, topk, argmax and sort may name any of them.

Indices are fair if they are in range, distinct, and pick the reference's values, in the same order unless
`sorted=False`. Rounded values, such as a router's scores, may differ by three tolerances.
`stable=True` leaves no choice.

The reference is replayed with the kernel's own choices, as far as those are fair. All that follows from them, such
as gathered weights or a gradient, is then judged against that run.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from ..calls.dispatch import is_plain
from ..calls.outputs import Outputs
from ..graph import Graph, Node, Value
from ..graph.nodes import Storage
from .decisions import SELECTIONS, Survey, deciding_operands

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
        self.made: dict[Node, _Selection] = {}
        self.count = 0  # of indices
        self._places: dict[Storage, torch.Tensor] = {}  # for each element of a storage, or -1

    def places_of(self, value: Value, tensor: torch.Tensor) -> torch.Tensor | None:
        """Returns for each element of a tensor which selected index it is, or None if its storage holds none."""
        if not is_plain(tensor) or (places := self._places.get(value.storage)) is None:
            return None
        is_whole = len(places) * tensor.itemsize == tensor.untyped_storage().nbytes()
        return places.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()) if is_whole else None

    def evaluate(self, node: Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        made, name = super().evaluate(node, args, kwargs), node.name
        if name in SELECTIONS and deciding_operands(node) and not node.override:
            self._note_selection(node, args[0], made if torch.is_tensor(made) else made[1])
        elif name == "copy" and node.operands[1:] and (places := self.places_of(node.args[1], args[1])) is not None:
            self._note(node.made[0], made, places)
        elif name in _COPIES:
            given = args[0] if isinstance(args[0], list) else [args[0]]
            known: list[Any] = list(map(self.places_of, node.operands, given))
            if all(each is not None for each in known):
                is_plain_copy = name in ("_to_copy", "clone")
                moved = known[0] if is_plain_copy else node.operator(known[0] if name == "flip" else known, *args[1:])
                self._note(node.made[0], made, moved)
        elif node.written and torch.is_tensor(made) and (places := self.places_of(node.made[0], made)) is not None:
            places.fill_(-1)  # they are other numbers now
        return made

    def _note_selection(self, node: Node, source: torch.Tensor, indices: torch.Tensor) -> None:
        if not (options := node.named).get("stable"):
            places = torch.arange(self.count, self.count + indices.numel(), device=indices.device).view(indices.shape)
            self._note(node.made[-1], indices, places)
            self.count += indices.numel()
            rows = partial(_as_rows, source, options["dim"])
            self.made[node] = _Selection(
                rows(source.clone()), rows(indices.clone()), rows(places), options["dim"], options.get("sorted", True)
            )

    def _note(self, value: Value, tensor: torch.Tensor, places: torch.Tensor) -> None:
        if value.storage not in self._places:
            count = tensor.untyped_storage().nbytes() // tensor.itemsize
            self._places[value.storage] = torch.full((count,), -1, device=tensor.device)
        if (own := self.places_of(value, tensor)) is not None:
            own.copy_(places)


def with_choices_of(
    got: Outputs, graph: Graph, survey: TieSurvey, places: Outputs, leeway: Callable[[Node], torch.Tensor]
) -> Graph | None:
    """Returns the graph with the kernel's tie-breaks, or None if the kernel broke no tie differently.

    `places` says which selected index each element of an output is.
    """
    device = next(iter(places.values())).device
    named = torch.zeros(survey.count, dtype=torch.int64, device=device)
    is_named = torch.zeros_like(named, dtype=torch.bool)
    for name, each in places.items():
        known = (each >= 0).to(device)
        named[each.to(device)[known]], is_named[each.to(device)[known]] = got[name].to(named)[known], True
    choices = {}
    for node, selection in survey.made.items():
        own = selection.places.to(device)
        shown, picks = (each[own].to(selection.indices.device) for each in (is_named, named))
        if (shown & (picks != selection.indices)).any():
            slack = leeway(node) if node in survey.operands else None
            slack = None if slack is None else _as_rows(slack, selection.dim, slack)
            fair = _fair_choices(selection, picks.where(shown, selection.indices), shown, slack)
            if not torch.equal(fair, selection.indices):
                choices[node] = partial(_select, node, fair)
    return graph.overriding(choices) if choices else None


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


def _select(node: Node, picks: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """Calls a selection's operator, and then replaces its indices with `picks` and its values with theirs."""
    made, rows = node.operator(*args, **kwargs), partial(_as_rows, args[0], node.named["dim"])
    rows(made if torch.is_tensor(made) else made[1]).copy_(picks)
    if not torch.is_tensor(made):
        rows(made[0]).copy_(rows(args[0]).to(made[0].dtype).gather(-1, picks))
    return made


def _as_rows(source: torch.Tensor, dim: int | None, tensor: torch.Tensor) -> torch.Tensor:
    """Returns a selection's source or result with the selected dimension last. For a result this is a view."""
    if dim is None or not source.dim():
        return tensor.reshape(-1)
    return (tensor if tensor.dim() == source.dim() else tensor.unsqueeze(dim)).movedim(dim, -1)
