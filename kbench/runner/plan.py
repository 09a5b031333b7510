"""Which case runs on which backend and device."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import torch

from .. import catalog, machine
from ..backends import BACKENDS, Backend
from ..errors import UsageError
from ..layouts import format_shape
from ..results.schema import Key, Row, Status
from ..selection import Selection
from ..text import count
from .child import Tree


class PlannedCase(NamedTuple):
    """What a row says of its case. Unlike the case itself, it can pass between processes."""

    id: str
    dtype: str
    shape: str
    layout: str
    suite: str


@dataclass(frozen=True)
class Batch:
    """The cases of one operator on one backend."""

    table: Path
    backend: Backend
    device: str
    cases: Sequence[PlannedCase]

    @property
    def op(self) -> str:
        return self.table.stem

    def key(self, case: PlannedCase) -> Key:
        return self.op, case.id, self.backend.name

    def row(self, case: PlannedCase, status: Status) -> Row:
        return Row(
            op=self.op,
            case=case.id,
            backend=self.backend.name,
            dtype=case.dtype,
            shape=case.shape,
            layout=case.layout,
            status=status,
            device=self.device,
            suite=case.suite,
        )


@dataclass(frozen=True)
class Plan:
    selection: Selection
    batches: Sequence[Batch]
    notes: Sequence[str]  # what was left out, and why
    tree: Tree | None = None  # where the tables and kernels are, if not in the installed kbench

    @property
    def size(self) -> int:
        return sum(len(batch.cases) for batch in self.batches)

    @property
    def work(self) -> dict[Key, tuple[Batch, PlannedCase]]:
        """In running order. Untimed backends go first, while the others build."""
        batches = sorted(self.batches, key=lambda batch: not batch.backend.interpreted)
        return {batch.key(case): (batch, case) for batch in batches for case in batch.cases}

    def only(self, keys: Container[Key]) -> "Plan":
        cut = (replace(each, cases=[case for case in each.cases if each.key(case) in keys]) for each in self.batches)
        return replace(self, batches=[batch for batch in cut if batch.cases])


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
            device_type, limit = torch.device(device).type, backend.max_elements
            picked = selection.pick(cases, device_type)
            small = [
                PlannedCase(case.id, case.dtype, format_shape(case.shape), case.layout, case.sweep.suites[device_type])
                for case in picked
                if limit is None or case.elements <= limit
            ]
            if small:
                batches.append(Batch(table, backend, device, small))
            elif picked:
                notes.append(f"{backend.name} takes only cases of up to {limit:,} elements")
    return batches, list(dict.fromkeys(notes))
