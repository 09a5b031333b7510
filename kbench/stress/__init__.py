"""Derives further cases from those that a table lists.

In: a table and a `Variation`. Out: `cases_of` returns the listed and the derived cases by id. They only describe their
tensors, so nothing here imports torch or allocates memory.

Each rule in `RULES` is one way in which `--stress` derives cases. To add one, subclass `Rule` in a new file, list it
here, and add its row to docs/stress.md. `rule.py` has an example. `neighbours.py` derives the cases that test a hint.
"""

from collections.abc import Mapping
from functools import cache

from ..loading.importing import loading
from ..loading.tracebacks import cannot_load
from ..model.axes import MAX_CASES
from ..model.errors import UsageError
from ..model.op import Op, Table, Variation
from ..model.sweeps import Case
from .hard_values import HardValues
from .layouts import Layouts
from .lengths import Lengths
from .neighbours import neighbours
from .rule import Rule, apply_rules

# Derived cases are run in this order.
RULES: list[Rule] = [
    HardValues(),
    Lengths(),
    Layouts(),
]

# Roughly what the rules derive from a call with two or three matrices. It only sets the limit on a table's size.
_TYPICAL_DERIVED_PER_CASE = 50
_MAX_LISTED_CASES = MAX_CASES // _TYPICAL_DERIVED_PER_CASE


@cache
def cases_of(table: Table, variation: Variation) -> Mapping[str, Case]:
    """Loads a table and returns its listed and derived cases by id. An error in a user's table becomes a UsageError.

    The result is cached, since one process may plan a run and then be its worker.
    """
    op, what = table.load(), f"the cases of {table.op}"
    if not table.is_users:
        return varied_cases(op, variation)
    try:
        with loading(what):
            return varied_cases(op, variation)
    except Exception as error:
        raise cannot_load(what, error) from None


def varied_cases(op: Op, variation: Variation) -> dict[str, Case]:
    """Returns an operator's cases by id: the listed ones, then the derived ones, each followed by its backward.

    If `variation.near` names a case, the result holds only that case's neighbours.
    """
    listed = op.listed(variation.shapes, variation.axes)
    if variation.stress and len(listed) > _MAX_LISTED_CASES:
        raise UsageError(f"--stress takes a table of up to {_MAX_LISTED_CASES:,} cases")
    cases = list(listed)
    for case in listed:
        if variation.stress:
            cases += apply_rules(RULES, case)
        elif case.sweep.has_hard_values:
            cases += apply_rules([HardValues()], case)
    if variation.near:
        centre = next(case for case in cases if any(each.id == variation.near for each in case.directions()))
        is_backward = variation.near != centre.id
        near = (each for case in neighbours(centre, listed) for each in case.directions())
        return {each.id: each for each in near if each.backward == is_backward}
    return {each.id: each for case in cases for each in case.directions()}
