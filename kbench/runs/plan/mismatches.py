"""The errors for a selection that matches no case, with advice on what would match."""

from collections.abc import Iterable, Mapping, Sequence

from ...formats.tables import OpInfoTable
from ...model.errors import NothingToRun, unknown
from ...model.layouts import Shape, format_shape
from ...model.op import Table
from ...model.selection import Selection
from ...model.sweeps import Case
from ...model.text import count

Cases = Mapping[Table, Mapping[str, Case]]  # each table's cases, by id

_MAX_EXAMPLES = 4  # shapes or axes in a message, which must stay one readable line


def require_known_axes(selection: Selection, tables: Sequence[Table], may_lack: bool = False) -> None:
    """Raises UsageError if `--set` names an axis that none of the tables has.

    `may_lack` turns the check off for the base revision of a gate, which may be older than the axis.
    """
    if may_lack or not selection.axes:
        return
    known = dict.fromkeys(axis for table in tables for each in table.load().sweeps for axis in each.settable)
    for name, _ in selection.axes:
        if name not in known:
            raise unknown("axis", name, known or ["none, as no sweep has one"])


def no_match(selection: Selection, cases: Cases, in_full_suite: int) -> NothingToRun:
    """Returns the error for an empty selection. `in_full_suite` is how many cases `--suite full` would select."""
    hint = f"--suite full has {count(in_full_suite, 'such case')}" if in_full_suite else "see `kbench list OP`"
    if selection.shapes and not in_full_suite:
        if all(isinstance(table, OpInfoTable) for table in cases):
            op = next(iter(cases)).op
            return NothingToRun(f"{op} has no plain call that fits the selection; give it a table with --cases")
        everything = [case for own in cases.values() for case in own.values()]
        if everything and not any(case.shape in selection.shapes for case in everything):
            asked = _format_shapes(selection.shapes)
            return NothingToRun(f"no case has the shape {asked}; {_shape_advice(everything)}")
    return NothingToRun(f"no case matches the selection; {hint}")


def _shape_advice(cases: Sequence[Case]) -> str:
    """Returns advice on which `--shape` or `--set` these cases would accept."""
    shaped = [case for case in cases if "shape" in case.point]
    sizes = {axis: value for case in cases for axis, value in case.point.items() if type(value) is int}
    if shaped:
        by_rank = {len(case.shape): case.shape for case in reversed(shaped)}
        ranks = " or ".join(map(str, sorted(by_rank)))
        dimensions = "dimension" if ranks == "1" else "dimensions"
        advice = f"the table's shapes have {ranks} {dimensions}, such as {_format_shapes(by_rank.values())}"
    else:
        listed = _format_shapes(case.shape for case in cases)
        advice = f"the table has no shape axis, so --shape picks only from {listed}"
    if sizes:
        example = " ".join(f"--set {axis}={value}" for axis, value in list(sizes.items())[:_MAX_EXAMPLES])
        advice += f". For other sizes, set its axes, as in {example}"
    return advice


def _format_shapes(shapes: Iterable[Shape]) -> str:
    """Lists the first few distinct shapes, followed by "..." if there are more."""
    texts = [format_shape(each) for each in dict.fromkeys(shapes)]
    if len(texts) > _MAX_EXAMPLES:
        texts = [*texts[:_MAX_EXAMPLES], "..."]
    return ", ".join(texts)
