"""Pairs the rows of two files, and refuses files that cannot be compared."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ..model.errors import UsageError
from ..model.job import Key
from ..results.reader import Results
from ..results.schema import Row
from .coverage import Coverage
from .criteria import Criteria

Pair = tuple[Row, Row]  # base, new


@dataclass(frozen=True)
class Matched:
    """The rows of two runs, paired by operator, case and backend."""

    base: Results
    new: Results
    pairs: Sequence[Pair]
    added: Sequence[Row]
    vanished: Sequence[Row]  # from the selection that was run; every absent row, if that is not known
    selection_known: bool

    @property
    def not_selected(self) -> int:
        """The number of baseline rows that the new run was not asked to run."""
        return len(self.base.rows) - len(self.pairs) - len(self.vanished)


def match(base: Results, new: Results) -> Matched:
    absent = {row.key: row for row in base.rows}
    pairs, added = [], []
    for row in new.rows:
        if earlier := absent.pop(row.key, None):
            pairs.append((earlier, row))
        else:
            added.append(row)
    coverage = Coverage(new, [*base.rows, *added] if absent else [])
    vanished = [row for row in absent.values() if not coverage.is_known or coverage.was_due(row, base.name)]
    return Matched(base, new, pairs, added, vanished, coverage.is_known)


def require_common_rows(base: Results, new_name: str, new_keys: Collection[Key]) -> None:
    """Raises `UsageError`, with the likely cause, if the baseline has none of the new run's rows."""
    base_keys = {row.key for row in base.rows}
    if not base_keys.isdisjoint(new_keys):
        return
    cause = "they hold different cases"
    for place, what in ((0, "operators"), (2, "backends")):
        before, after = ({key[place] for key in keys} for keys in (base_keys, new_keys))
        if before.isdisjoint(after):
            cause = f"their {what} differ ({_list_first_few(before)} against {_list_first_few(after)})"
    raise UsageError(f"{base.name} and {new_name} have no row in common: {cause}")


def _list_first_few(names: Collection[str]) -> str:
    return ", ".join(sorted(names)[:4]) + (", ..." if len(names) > 4 else "")


def hardware_difference(pairs: Sequence[Pair]) -> str | None:
    """Names the two machines if the runs' hardware differs, or returns None. Untimed rows count only if all are."""
    for base, new in [pair for pair in pairs if pair[0].time_us and pair[1].time_us] or pairs:
        facts = (base.hardware, new.hardware), (base.threads, new.threads), (base.target, new.target)
        if any(before and after and before != after for before, after in facts):
            return f"{base.machine} against {new.machine}"
    return None


def require_same_kind(base: Results, new: Results, pairs: Sequence[Pair]) -> None:
    """Raises `UsageError` if one file is from `kbench inspect` and the other from a run."""
    for before, after in pairs:
        if bool(before.target) != bool(after.target):
            inspected, run = (base, new) if before.target else (new, base)
            raise UsageError(f"{inspected.name} is from `kbench inspect` and {run.name} is not; compare two of a kind")


def require_same_hardware(pairs: Sequence[Pair], criteria: Criteria) -> None:
    if not criteria.allow_different_hardware and (difference := hardware_difference(pairs)):
        raise UsageError(f"the runs are from different hardware: {difference}; --allow-different-hardware overrides")
