"""Chooses the implementations that a selection runs for each table, and the device of each."""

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
    """An implementation that is selected and can run here, with the device to run it on."""

    implementation: Implementation
    device: str


def declared_implementations(table: Table) -> dict[str, Implementation]:
    """Returns a table's implementations by backend name: kbench's kernels, the peers, and the table's `impls`."""
    op = table.load()
    native = [
        (InterpretedKernel if name == INTERPRET else NativeKernel)(table, name)
        for name in NATIVE_BACKENDS
        if name in op.backends
    ]
    return {each.name: each for each in (*native, *peers_of(table), *(TableKernel(table, name) for name in op.impls))}


def require_known_backends(selection: Selection, tables: Sequence[Table]) -> None:
    """Raises UsageError if `--backend` names neither a built-in backend, nor a table's kernel, nor an `--impl`."""
    names = dict.fromkeys([*(name for table in tables for name in table.load().impls), *BACKENDS])
    for name in selection.backends:
        if name not in names and not any(each.name == name for each in selection.impls):
            raise unknown("backend", name, names)


def offers_to_run(selection: Selection, tables: Sequence[Table], device: str) -> tuple[list[Offer], list[str]]:
    """Returns the implementations to run with their devices, and notes on those that were left out."""
    wanted, notes = _selected_in_all(selection, tables, device)
    offers = []
    for each in wanted:
        needs_other_device = each.device_type not in (None, device.partition(":")[0])
        if selection.device and needs_other_device:
            raise UsageError(f"backend {each.name} does not run on --device {selection.device}")
        if reason := each.missing_requirement():
            notes.append(f"{each.name} cannot run here ({reason})")
        else:
            offers.append(Offer(each, "cpu" if needs_other_device else device))
    return offers, notes


def offers_to_compile(selection: Selection, tables: Sequence[Table], device: str) -> tuple[list[Offer], list[str]]:
    """Returns the implementations to inspect, and notes on those that were left out.

    Only Triton's launches can be inspected, and any kernel of the user's may have some.
    """
    wanted, notes = _selected_in_all(selection, tables, device)
    offers = []
    for each in wanted:
        if isinstance(each, UserKernel) or each.name == TRITON:
            offers.append(Offer(each, device))
        elif each.name in selection.backends:
            raise UsageError(f"inspect takes the triton backend and your own kernels, not {each.name}")
    return offers, notes or list(_missing_kernel_notes(selection, tables, [each.implementation for each in offers]))


def _selected_in_all(
    selection: Selection, tables: Sequence[Table], device: str
) -> tuple[list[Implementation], list[str]]:
    """Returns the selected implementations of all the tables, and notes on what is selected but does not exist."""
    solutions, notes = pair_solutions(selection, tables)
    wanted = [
        each for table in tables for each in _selected_in_table(selection, table, device, solutions.get(table, ()))
    ]
    return wanted, notes or list(_missing_kernel_notes(selection, tables, wanted))


def _selected_in_table(
    selection: Selection, table: Table, device: str, solutions: Sequence[Implementation]
) -> list[Implementation]:
    """Returns a table's selected implementations. An `--impl` replaces its own, unless `--backend` names those too."""
    declared = declared_implementations(table)
    given = {each.name: each for each in solutions}
    for entry_point in selection.impls_for(table.op):
        if entry_point.function:
            given[entry_point.name] = NamedKernel(table, entry_point.name, entry_point, file_of(entry_point))
    if selection.backends or given:
        asked = (declared[name] for name in selection.backends if name in declared and name not in given)
        return [*given.values(), *asked]
    device_types = {None, device.partition(":")[0]}
    if not selection.device:
        device_types.add("cuda")  # with no GPU, these stay in only to be reported as missing
    return [each for each in declared.values() if not isinstance(each, Peer) and each.device_type in device_types]


def _missing_kernel_notes(
    selection: Selection, tables: Sequence[Table], wanted: Sequence[Implementation]
) -> Iterator[str]:
    """Yields a note for each table that lacks a backend that was asked for, or has no kernel at all."""
    found = {(each.table, each.name) for each in wanted}
    for table in tables:
        yield from (f"{table.op} has no {name} backend" for name in selection.backends if (table, name) not in found)
    with_kernel = {table for table, _ in found}
    without_kernel = [table.op for table in tables if table not in with_kernel]
    if without_kernel and not selection.backends:
        have = "has" if len(without_kernel) == 1 else "have"
        if all(isinstance(each, Problem) for each in tables):
            yield f"{some_of(without_kernel)} {have} no solution; give a file or a folder of them with --impl"
        else:
            advice = "give one with --impl FILE.py:FUNCTION, or in its table's impls"
            yield f"{', '.join(without_kernel)} {have} no kernel here; {advice}"
