"""Which implementations a selection asks of each table, and on which device."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...formats.implementations import InterpretedKernel, NamedKernel, NativeKernel, TableKernel, UserKernel
from ...formats.peers import Peer, peers_of
from ...formats.problem_sets import pair_solutions
from ...formats.problems import Problem
from ...loading.importing import file_of
from ...model.backends import BACKENDS, INTERPRET, NATIVE_BACKENDS, TRITON
from ...model.errors import UsageError, unknown
from ...model.implementation import Implementation
from ...model.op import Table
from ...model.selection import Selection
from ...model.text import some_of


class Offer(NamedTuple):
    implementation: Implementation
    device: str


def declared_implementations(table: Table) -> dict[str, Implementation]:
    op = table.load()
    native = [
        (InterpretedKernel if name == INTERPRET else NativeKernel)(table, name)
        for name in NATIVE_BACKENDS
        if name in op.backends
    ]
    return {each.name: each for each in (*native, *peers_of(table), *(TableKernel(table, name) for name in op.impls))}


def require_known_backends(selection: Selection, tables: Sequence[Table]) -> None:
    names = dict.fromkeys([*(name for table in tables for name in table.load().impls), *BACKENDS])
    for name in selection.backends:
        if name not in names and not any(each.name == name for each in selection.impls):
            raise unknown("backend", name, names)


def offers_to_run(selection: Selection, tables: Sequence[Table], device: str) -> tuple[list[Offer], list[str]]:
    """Returns the implementations to run with their devices, and notes on those that were left out."""
    wanted, notes = _all_wanted(selection, tables, device)
    offers = []
    for each in wanted:
        elsewhere = each.device_type not in (None, device.partition(":")[0])
        if selection.device and elsewhere:
            raise UsageError(f"backend {each.name} does not run on --device {selection.device}")
        if reason := each.missing_requirement():
            notes.append(f"{each.name} cannot run here ({reason})")
        else:
            offers.append(Offer(each, "cpu" if elsewhere else device))
    return offers, notes


def offers_to_compile(selection: Selection, tables: Sequence[Table], device: str) -> tuple[list[Offer], list[str]]:
    """Returns the implementations to inspect, and notes on those that were left out.

    Only Triton's launches can be inspected, and any kernel of the user's may have some.
    """
    wanted, notes = _all_wanted(selection, tables, device)
    offers = []
    for each in wanted:
        if isinstance(each, UserKernel) or each.name == TRITON:
            offers.append(Offer(each, device))
        elif each.name in selection.backends:
            raise UsageError(f"inspect takes the triton backend and your own kernels, not {each.name}")
    return offers, notes or list(_unserved(selection, tables, [each.implementation for each in offers]))


def _all_wanted(selection: Selection, tables: Sequence[Table], device: str) -> tuple[list[Implementation], list[str]]:
    solutions, notes = pair_solutions(selection, tables)
    wanted = [each for table in tables for each in _wanted(selection, table, device, solutions.get(table, ()))]
    return wanted, notes or list(_unserved(selection, tables, wanted))


def _wanted(
    selection: Selection, table: Table, device: str, solutions: Sequence[Implementation]
) -> list[Implementation]:
    """An --impl runs in the place of the table's own, unless --backend asks for those too."""
    declared, given = declared_implementations(table), {each.name: each for each in solutions}
    given |= {x.name: NamedKernel(table, x.name, x, file_of(x)) for x in selection.impls_for(table.op) if x.function}
    if selection.backends or given:
        asked = (declared[name] for name in selection.backends if name in declared and name not in given)
        return [*given.values(), *asked]
    # With no GPU, the GPU backends stay in only to be reported as missing.
    device_types = {None, device.partition(":")[0]} | (set() if selection.device else {"cuda"})
    return [each for each in declared.values() if not isinstance(each, Peer) and each.device_type in device_types]


def _unserved(selection: Selection, tables: Sequence[Table], wanted: Sequence[Implementation]) -> Iterator[str]:
    served = {(each.table, each.name) for each in wanted}
    for table in tables:
        yield from (f"{table.op} has no {name} backend" for name in selection.backends if (table, name) not in served)
    busy = {table for table, _ in served}
    idle = [table.op for table in tables if table not in busy]
    if idle and not selection.backends:
        have = "has" if len(idle) == 1 else "have"
        if all(isinstance(each, Problem) for each in tables):
            yield f"{some_of(idle)} {have} no solution; give a file or a folder of them with --impl"
        else:
            advice = "give one with --impl FILE.py:FUNCTION, or in its table's impls"
            yield f"{', '.join(idle)} {have} no kernel here; {advice}"
