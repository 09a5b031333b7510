"""Which backends a selection asks of each table, and on which device."""

from collections.abc import Sequence

import torch

from .. import catalog, machine
from ..backends import BACKENDS, TRITON, Backend, own_backend
from ..catalog import Table
from ..errors import UsageError, unknown
from ..selection import Selection
from ..text import count

Offer = tuple[Table, Backend, str]  # with the device


def choose_device(asked: str | None) -> str:
    gpus = machine.gpu_count()
    if asked is None:
        return "cuda:0" if gpus else "cpu"
    if asked != "cpu" and int(asked.partition(":")[2]) >= gpus:
        raise UsageError(f"there is no device {asked}: torch finds {count(gpus, 'GPU') if gpus else 'no GPU'}")
    return asked


def offer_backends(selection: Selection) -> tuple[list[Offer], list[str]]:
    if selection.target:
        return _offer_to_compile(selection)
    device, tables = choose_device(selection.device), selection.tables()
    wanted = [(table, backend) for table in tables for backend in _wanted_backends(selection, table, device)]
    notes = _unserved(selection, tables, wanted)
    offered = []
    for table, backend in wanted:
        elsewhere = backend.device_type not in (None, torch.device(device).type)
        if selection.device and elsewhere:
            raise UsageError(f"backend {backend.name} does not run on --device {selection.device}")
        if reason := backend.missing_requirement():
            notes.append(f"{backend.name} cannot run here ({reason})")
        else:
            offered.append((table, backend, "cpu" if elsewhere else device))
    return offered, list(dict.fromkeys(notes))


def _offer_to_compile(selection: Selection) -> tuple[list[Offer], list[str]]:
    """Only Triton's launches can be found, and a kernel of the user's may have some."""
    tables = selection.tables()
    wanted = [(table, backend) for table in tables for backend in _wanted_backends(selection, table, "cuda:0")]
    for _, backend in wanted:
        if not (backend.own or backend.name == TRITON) and backend.name in selection.backends:
            raise UsageError(f"inspect takes the triton backend and your own kernels, not {backend.name}")
    wanted = [(table, backend) for table, backend in wanted if backend.own or backend.name == TRITON]
    return [(table, backend, "cuda:0") for table, backend in wanted], _unserved(selection, tables, wanted)


def _wanted_backends(selection: Selection, table: Table, device: str) -> list[Backend]:
    """An --impl runs in the place of the table's own, unless --backend asks for those too."""
    op = catalog.load(table)
    given = [own_backend(each.name, each) for each in selection.impls_for(table.op)]
    declared = {name: each for name, each in BACKENDS.items() if each.serves(op)} | {
        name: own_backend(name) for name in op.impls
    }
    if selection.backends or given:
        taken = {each.name for each in given}
        return [*given, *(declared[name] for name in selection.backends if name in declared and name not in taken)]
    # With no GPU, the GPU backends stay in only to be reported as missing.
    kinds = {None, torch.device(device).type} | (set() if selection.device else {"cuda"})
    return [each for each in declared.values() if each.default and each.device_type in kinds]


def _unserved(selection: Selection, tables: Sequence[Table], wanted: Sequence[tuple[Table, Backend]]) -> list[str]:
    names = dict.fromkeys([*(name for table in tables for name in catalog.load(table).impls), *BACKENDS])
    for name in selection.backends:
        if not (name in names or selection.may_lack or any(each.name == name for each in selection.impls)):
            raise unknown("backend", name, names)
    served = {(table, backend.name) for table, backend in wanted}
    lacking = [
        f"{each.op} has no {name} backend"
        for each in tables
        for name in selection.backends
        if (each, name) not in served
    ]
    idle = [each.op for each in tables if not (selection.backends or any(each == table for table, _ in served))]
    return [
        *lacking,
        *(f"{op} has no kernel here; give one with --impl FILE.py:FUNCTION, or in its table's impls" for op in idle),
    ]
