"""Cases that are derived from those of a table: by `--stress`, and to test a hint."""

from collections.abc import Mapping
from functools import cache

from ..loading.importing import loading
from ..loading.tracebacks import cannot_load
from ..model.axes import MOST_CASES
from ..model.errors import UsageError
from ..model.op import Op, Table, Variation
from ..model.sweeps import Case
from .neighbours import neighbours
from .rules import MOST_DERIVED, stressed, with_hard_values


def varied_cases(op: Op, variation: Variation) -> dict[str, Case]:
    listed = op.listed(variation.shapes, variation.axes)
    if variation.stress:
        if len(listed) * MOST_DERIVED > MOST_CASES:
            raise UsageError(f"--stress takes a table of up to {MOST_CASES // MOST_DERIVED:,} cases")
        cases = [*listed, *(each for case in listed for each in stressed(case))]
    else:
        hard = (each for case in listed if case.sweep.has_hard_values for each in with_hard_values(case))
        cases = [*listed, *hard]
    if variation.near:
        centre = next(case for case in cases if any(each.id == variation.near for each in case.directions()))
        near = (each for case in neighbours(centre, listed) for each in case.directions())
        return {each.id: each for each in near if each.backward == (variation.near != centre.id)}
    return {each.id: each for case in cases for each in case.directions()}


@cache
def cases_of(table: Table, variation: Variation) -> Mapping[str, Case]:
    """Once in a process, which may plan a run and then be its worker."""
    op, what = table.load(), f"the cases of {table.op}"
    if not table.is_users:
        return varied_cases(op, variation)
    try:
        with loading(what):
            return varied_cases(op, variation)
    except Exception as error:
        raise cannot_load(what, error) from None
