"""What to say of a selection that fits no case: what would."""

from collections.abc import Iterable, Mapping, Sequence

from ...formats.tables import OpInfoTable
from ...model.errors import NothingToRun, unknown
from ...model.layouts import Shape, format_shape
from ...model.op import Table
from ...model.selection import Selection
from ...model.sweeps import Case
from ...model.text import count

Cases = Mapping[Table, Mapping[str, Case]]

_MOST_SHOWN = 4


def require_known_axes(selection: Selection, tables: Sequence[Table], may_lack: bool = False) -> None:
    """The base of a gate `may_lack` an axis that is new."""
    for name, _ in () if may_lack else selection.axes:
        known = dict.fromkeys(axis for table in tables for each in table.load().sweeps for axis in each.settable)
        if name not in known:
            raise unknown("axis", name, known or ["none, as no sweep has one"])


def no_match(selection: Selection, cases: Cases, in_full_suite: int) -> NothingToRun:
    hint = f"--suite full has {count(in_full_suite, 'such case')}" if in_full_suite else "see `kbench list OP`"
    if selection.shapes and not in_full_suite:
        if all(isinstance(table, OpInfoTable) for table in cases):
            op = next(iter(cases)).op
            return NothingToRun(f"{op} has no plain call that fits the selection; give it a table with --cases")
        everything = [case for own in cases.values() for case in own.values()]
        if everything and not any(case.shape in selection.shapes for case in everything):
            return NothingToRun(f"no case has the shape {_some(selection.shapes)}; {_what_would_fit(everything)}")
    return NothingToRun(f"no case matches the selection; {hint}")


def _what_would_fit(cases: Sequence[Case]) -> str:
    shaped = [case for case in cases if "shape" in case.point]
    sizes = {axis: value for case in cases for axis, value in case.point.items() if type(value) is int}
    if shaped:
        by_rank = {len(case.shape): case.shape for case in reversed(shaped)}
        ranks = " or ".join(map(str, sorted(by_rank)))
        advice = f"the table's shapes have {ranks} dimension{'s' * (ranks != '1')}, such as {_some(by_rank.values())}"
    else:
        advice = f"the table has no shape axis, so --shape picks only from {_some(case.shape for case in cases)}"
    example = " ".join(f"--set {axis}={value}" for axis, value in list(sizes.items())[:_MOST_SHOWN])
    return advice + f". For other sizes, set its axes, as in {example}" * bool(sizes)


def _some(shapes: Iterable[Shape]) -> str:
    spelt = list(map(format_shape, dict.fromkeys(shapes)))
    return ", ".join(spelt[:_MOST_SHOWN]) + ", ..." * (len(spelt) > _MOST_SHOWN)
