"""Derives further cases from those that a table lists.

In: a table and a `Variation`. Out: `cases_of` returns the listed and the derived cases by id. They only describe their
tensors, so deriving them allocates no memory. Importing this package does not import torch.

Each rule in `rules.py` is one way in which `--stress` derives cases. To add one, subclass a class of `rule.py` in a new
file, list it there, and add its row to docs/stress.md. `neighbours.py` derives the cases that test a hint.
"""

from collections.abc import Mapping
from functools import cache

from ..loading.importing import loading
from ..loading.tracebacks import cannot_load
from ..model.axes import MAX_CASES
from ..model.errors import UsageError
from ..model.job import Job
from ..model.op import Op, Table, Variation
from ..model.sweeps import Case
from .neighbours import neighbours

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


def case_of(job: Job) -> Case:
    """Returns the case that a job names, from the cache of `cases_of`."""
    return cases_of(job.implementation.table, job.variation)[job.case.id]


def varied_cases(op: Op, variation: Variation) -> dict[str, Case]:
    """Returns an operator's cases by id: the listed ones, then the derived ones, each followed by its backward.

    If `variation.near` names a case, the result holds only that case's neighbours.
    """
    from .rule import apply_rules
    from .rules import rules_for

    listed, rules = op.listed(variation.shapes, variation.axes), rules_for(op, variation.stress)
    if variation.stress and len(listed) > _MAX_LISTED_CASES:
        raise UsageError(f"--stress takes a table of up to {_MAX_LISTED_CASES:,} cases")
    cases = {each.id: each for case in listed for each in case.directions()}
    for case in listed:
        if variation.stress or case.sweep.has_hard_values:
            cases.update((each.id, each) for each in apply_rules(rules, case, op))
    if variation.near:
        centre = cases[variation.near]
        origins = (case for case in listed if any(each.id == centre.id for each in case.directions()))
        forward = centre if centre.stress else next(origins)
        near = (each for case in neighbours(forward, listed) for each in case.directions())
        return {each.id: each for each in near if each.backward == centre.backward}
    return cases
