"""Tells a case that vanished from one that was not selected, from the two result files alone."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from ..model.backends import NATIVE_BACKENDS, PEERS, TORCH, builtin_tables
from ..model.errors import UsageError
from ..model.layouts import known_shape
from ..model.selection import SOLUTION_SEPARATOR, Selection
from ..model.sweeps import STRESS_LABEL, SUITES
from ..results.reader import Results
from ..results.schema import Row


class Coverage:
    """The cases that a run was asked to run, rebuilt from the selection that its file records."""

    def __init__(self, run: Results, known: Sequence[Row]) -> None:
        """Takes the new run, and the rows of both files, whose case ids the run's `-k` may have named."""
        self._ids: dict[str, set[str]] = defaultdict(set)
        for row in known:
            self._ids[row.op].add(row.case)
        self._built_in = builtin_tables()
        self._ops = {row.op for row in run.rows}
        self._backends = {row.backend for row in run.rows}
        self._device_types = {device.partition(":")[0] for device in {row.device for row in run.rows}}
        self._cut_short = run.is_cut_short
        selections = [_parse(text, run.name) for text in {row.selection for row in run.rows}]
        self._selections = [each for each in selections if each is not None]
        self.is_known = bool(self._selections)

    def was_due(self, row: Row, file: str) -> bool:
        """Whether the run should have included a row of the baseline, whose file name is `file`."""
        earlier = _parse(row.selection, file)
        return any(self._admits(selection, row, earlier) for selection in self._selections)

    def _admits(self, selection: Selection, row: Row, earlier: Selection | None) -> bool:
        if selection.ops and row.op.lower() not in map(str.lower, selection.ops):
            return False
        if selection.shard and not selection.shard.holds(row.op, row.case):
            return False
        if (
            not selection.ops
            and selection.has_user_code != bool(earlier and earlier.has_user_code)
            and row.op not in self._ops
        ):
            return False  # with no operator named, a run takes the user's tables or ours, and never both
        if not self._takes_backend(selection, row, earlier):
            return False
        if earlier and earlier.shapes and not selection.shapes:
            return False  # it may be a shape that no table holds
        if earlier and earlier.axes != selection.axes:
            return False
        if earlier and earlier.stress and STRESS_LABEL in row.case and _filters(earlier) != _filters(selection):
            return False  # the filters decide which case is stressed
        if not selection.admits(row.case, row.dtype, known_shape(row.shape), row.layout.split("+"), self._ids[row.op]):
            return False
        # Older files do not name a case's suite, but it is no larger than the one that was run.
        suite = row.suite
        if suite not in SUITES:
            suite = earlier.suite_for(row.case) if earlier else SUITES[0]
        reaches = SUITES.index(suite) <= SUITES.index(selection.suite_for(row.case))
        return reaches or (self._cut_short and not row.suite)

    def _takes_backend(self, selection: Selection, row: Row, earlier: Selection | None) -> bool:
        if named := [*selection.backends, *(each.name for each in selection.impls_for(row.op))]:
            return row.backend.partition(SOLUTION_SEPARATOR)[0] in named
        if earlier and any(each.name == row.backend for each in earlier.impls_for(row.op)):
            return False
        is_peer = row.backend in PEERS and bool(earlier and row.backend in earlier.backends)
        is_rival = is_peer or row.backend == TORCH
        is_in_users_table = bool(selection.cases) and row.op not in self._built_in and not is_rival
        return is_in_users_table or self._is_default(row.backend)

    def _is_default(self, name: str) -> bool:
        """Whether a run on these devices takes the backend without being asked to."""
        backend = NATIVE_BACKENDS.get(name)
        return name in self._backends or bool(backend and backend.device_type in self._device_types)


def _filters(selection: Selection) -> object:
    """Returns the filters of a selection, as a value to compare with another's."""
    lists = selection.dtypes, selection.shapes, selection.layouts, selection.keywords
    return selection.stress, selection.suite, *map(set, lists)


@cache
def _parse(text: str, file: str) -> Selection | None:
    try:
        return Selection.from_json(text) if text else None
    except (ValueError, UsageError, RecursionError):
        raise UsageError(f"cannot read {file}: the selection {text[:40]!r} is not as kbench wrote it") from None
