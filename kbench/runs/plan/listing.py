"""Gathers what `kbench list` shows. These functions import tables, so they run in a worker."""

from dataclasses import replace

from ...formats.implementations import NativeKernel
from ...formats.peers import PEER_CLASSES
from ...formats.problems import Problem
from ...formats.tables import BuiltInTable, select_tables
from ...model.backends import BACKENDS, builtin_tables
from ...model.inventory import BackendEntry, CaseEntry, OperatorEntry
from ...model.op import Table, Variation
from ...model.selection import Selection
from ...model.sweeps import SUITES
from ...stress import cases_of
from .mismatches import no_match, require_known_axes


def list_operators(selection: Selection, device_type: str) -> list[OperatorEntry]:
    """Returns the built-in operators and the user's, each with its backends and the size of each suite."""
    tables: dict[str, Table] = {name: BuiltInTable(name) for name in builtin_tables()}
    tables |= {each.op: each for each in select_tables(selection)}
    if any(isinstance(each, Problem) for each in tables.values()):  # beside problems, the built-in ones are noise
        tables = {name: each for name, each in tables.items() if each.is_users}
    entries = []
    for name, table in tables.items():
        op, cases = table.load(), cases_of(table, Variation()).values()
        sizes = {suite: sum(case.in_suite(suite, device_type) for case in cases) for suite in SUITES}
        given = [each.name for each in selection.impls_for(name) if each.function]
        entries.append(OperatorEntry(name, [*op.backends, *op.impls, *given], sizes))
    return entries


def list_cases(selection: Selection, device_type: str) -> list[CaseEntry]:
    """Returns the selected cases. Raises NothingToRun, with advice, if there are none."""
    tables = select_tables(selection)
    require_known_axes(selection, tables)
    cases = {table: cases_of(table, selection.variation) for table in tables}

    def matching(filters: Selection) -> list[CaseEntry]:
        return [
            CaseEntry(table.op, case.id, case.layout, case.sweep.suites[device_type])
            for table in tables
            for case in filters.pick(cases[table].values(), device_type)
        ]

    if entries := matching(selection):
        return entries
    raise no_match(selection, cases, len(matching(replace(selection, suite="full"))))


def list_backends() -> list[BackendEntry]:
    """Returns every built-in backend, with the reason why it cannot run here if it cannot."""
    any_table = BuiltInTable("")  # what a backend requires does not depend on the operator
    entries = []
    for name, backend in BACKENDS.items():
        implementation = PEER_CLASSES.get(name, NativeKernel)(any_table, name)
        entries.append(BackendEntry(name, backend.summary, implementation.missing_requirement()))
    return entries
