"""Which case runs on which backend and device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from .. import catalog, machine
from ..backends import BACKENDS, Backend
from ..errors import UsageError
from ..selection import Selection
from ..spec import Case
from ..text import count


@dataclass(frozen=True)
class Batch:
    """The cases of one operator on one backend."""

    table: Path
    backend: Backend
    device: str
    cases: Sequence[Case]

    @property
    def op(self) -> str:
        return self.table.stem


@dataclass(frozen=True)
class Plan:
    selection: Selection
    batches: Sequence[Batch]
    notes: Sequence[str]  # what was left out, and why

    @property
    def size(self) -> int:
        return sum(len(batch.cases) for batch in self.batches)


def make_plan(selection: Selection) -> Plan:
    """Raises UsageError, with the cause, if nothing would run."""
    placed, notes = _place_backends(selection)
    batches, left_out = _make_batches(selection, placed)
    notes += left_out
    if batches:
        return Plan(selection, batches, notes)
    if not placed or left_out:
        raise UsageError(f"nothing to run: {'; '.join(notes)}")
    in_full_suite, _ = _make_batches(replace(selection, suite="full"), placed)
    raise no_match(len({(batch.op, case.id) for batch in in_full_suite for case in batch.cases}))


def no_match(in_full_suite: int) -> UsageError:
    hint = f"--suite full has {count(in_full_suite, 'such case')}" if in_full_suite else "see `kbench list OP`"
    return UsageError(f"no case matches the selection; {hint}")


def choose_device(asked: str | None) -> str:
    gpus = machine.gpu_count()
    if asked is None:
        return "cuda:0" if gpus else "cpu"
    if asked != "cpu" and int(asked.partition(":")[2]) >= gpus:
        raise UsageError(f"there is no device {asked}: torch finds {count(gpus, 'GPU') if gpus else 'no GPU'}")
    return asked


def _place_backends(selection: Selection) -> tuple[list[tuple[Backend, str]], list[str]]:
    device = choose_device(selection.device)
    device_type = torch.device(device).type
    if selection.backends:
        candidates = [BACKENDS[name] for name in selection.backends]
    else:
        # With no GPU, the GPU backends stay in only to be reported as missing.
        kinds = {device_type} if selection.device else {device_type, "cuda"}
        ops = [catalog.load(table) for table in selection.tables()]
        defaults = [each for each in BACKENDS.values() if each.default and any(map(each.serves, ops))]
        candidates = [each for each in defaults if each.device_type in kinds]

    placed, notes = [], []
    for backend in candidates:
        elsewhere = backend.device_type not in (None, device_type)
        if selection.device and elsewhere:
            raise UsageError(f"backend {backend.name} does not run on --device {selection.device}")
        if reason := backend.missing_requirement():
            notes.append(f"{backend.name} cannot run here ({reason})")
        else:
            placed.append((backend, "cpu" if elsewhere else device))
    return placed, notes


def _make_batches(selection: Selection, placed: Sequence[tuple[Backend, str]]) -> tuple[list[Batch], list[str]]:
    batches, notes = [], []
    for table in selection.tables():
        op = catalog.load(table)
        cases = op.cases(selection.shapes).values()
        for backend, device in placed:
            if not backend.serves(op):
                if selection.backends:
                    notes.append(f"{table.stem} has no {backend.name} backend")
                continue
            picked = selection.pick(cases, torch.device(device).type)
            limit = backend.max_elements
            small = [case for case in picked if limit is None or case.elements <= limit]
            if small:
                batches.append(Batch(table, backend, device, small))
            elif picked:
                notes.append(f"{backend.name} takes only cases of up to {limit:,} elements")
    return batches, list(dict.fromkeys(notes))
