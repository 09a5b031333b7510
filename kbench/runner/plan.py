"""Which case runs on which backend and device."""

import re
import sys
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import torch

from .. import catalog
from ..backends import Backend
from ..catalog import Table
from ..errors import NothingToRun
from ..inspection import stand_ins
from ..inspection.targets import TARGETS
from ..layouts import format_shape
from ..own import interpreter
from ..own.impls import Impl
from ..own.loading import load_impl
from ..results.schema import Key, Row, Status
from ..selection import Selection
from ..text import count
from .child import Tree
from .offers import Offer, choose_device, offer_backends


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

    table: Table
    backend: Backend
    device: str
    cases: Sequence[PlannedCase]
    module_file: Path | None = None  # of an implementation that was named by its module

    @property
    def op(self) -> str:
        return self.table.op

    @property
    def source(self) -> Path | None:
        """The file whose commit a row records."""
        impl = self.backend.impl
        return self.table.file if impl is None else Path(impl.source) if impl.is_file else self.module_file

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
    size_in_all: int = 0  # of a shard: the rows of all the shards together

    @property
    def size(self) -> int:
        return sum(len(batch.cases) for batch in self.batches)

    @property
    def label(self) -> str:
        """For the name of a file."""
        ops = self.selection.ops or (self.selection.has_own_code and dict.fromkeys(each.op for each in self.batches))
        return re.sub(r"[^\w.-]", "-", "-".join(ops or ["all"]))[:100]

    @property
    def work(self) -> dict[Key, tuple[Batch, PlannedCase]]:
        """In running order. Untimed backends go first, while the others build."""
        batches = sorted(self.batches, key=lambda batch: not batch.backend.interpreted)
        return {batch.key(case): (batch, case) for batch in batches for case in batch.cases}

    def only(self, keys: Container[Key]) -> "Plan":
        cut = (replace(each, cases=[case for case in each.cases if each.key(case) in keys]) for each in self.batches)
        return replace(self, batches=[batch for batch in cut if batch.cases])

    def sharded(self) -> "Plan":
        """The part that the selection's shard holds, which may be nothing."""
        if not (shard := self.selection.shard):
            return self
        return replace(self.only({key for key in self.work if shard.holds(*key[:2])}), size_in_all=self.size)

    def on(self, device: str) -> "Plan":
        return replace(self, batches=[replace(batch, device=device) for batch in self.batches])


def make_plan(selection: Selection) -> Plan:
    """Raises NothingToRun with the cause, or another UsageError for a user's code that does not load."""
    offered, notes = offer_backends(selection)
    batches, left_out = _make_batches(selection, offered)
    notes += left_out
    if batches:
        own = dict.fromkeys(batch.table for batch in batches if batch.table.own)
        notes += [] if selection.target else filter(None, map(_blind_spot, own))
        return Plan(selection, batches, notes)
    if not offered or left_out:
        raise NothingToRun(f"nothing to run: {'; '.join(notes)}")
    in_full_suite, _ = _make_batches(replace(selection, suite="full"), offered)
    if selection.shapes and not in_full_suite and all(table.file is None for table, _, _ in offered):
        raise NothingToRun(
            f"{offered[0][0].op} has no plain call that fits the selection; give it a table with --cases"
        )
    raise no_match(len({(batch.op, case.id) for batch in in_full_suite for case in batch.cases}))


def no_match(in_full_suite: int) -> NothingToRun:
    hint = f"--suite full has {count(in_full_suite, 'such case')}" if in_full_suite else "see `kbench list OP`"
    return NothingToRun(f"no case matches the selection; {hint}")


def prepare_for_own_code(selection: Selection) -> None:
    """A file may launch its kernel as it is imported."""
    if selection.has_own_code and selection.target:
        stand_ins.install(TARGETS[selection.target])
    elif selection.has_own_code and choose_device(selection.device) == "cpu":
        interpreter.install()


def _make_batches(selection: Selection, offered: Sequence[Offer]) -> tuple[list[Batch], list[str]]:
    batches, notes = [], []
    cases = {
        table: catalog.cases_of(table, selection.shapes) for table in dict.fromkeys(each for each, _, _ in offered)
    }
    for table, backend, device in offered:
        module_file = _load(backend.impl) if backend.impl else None
        device_type, limit = torch.device(device).type, backend.max_elements
        picked = selection.pick(cases[table].values(), device_type)
        picked = [case for case in picked if not (selection.target and case.raises)]  # those launch nothing
        small = [
            PlannedCase(case.id, case.dtype, format_shape(case.shape), case.layout, case.sweep.suites[device_type])
            for case in picked
            if (limit is None or case.elements <= limit) and not (backend.is_foreign and case.sweep.drop_in)
        ]
        if small:
            batches.append(Batch(table, backend, device, small, module_file))
        elif picked and limit:
            notes.append(f"{backend.name} takes only cases of up to {limit:,} elements")
        elif picked:
            notes.append(f"the cases selected of {table.op} are habits of torch, which only its own backends must copy")
    return batches, list(dict.fromkeys(notes))


def _blind_spot(table: Table) -> str | None:
    tensors = [each for case in catalog.cases_of(table, ()).values() for each in case.call.tensors]
    if tensors and all(
        each.layout == "contiguous" and each.values == "normal" and not each.arrange for each in tensors
    ):
        return (
            f"every input of {table.op} is contiguous and standard normal, which many wrong kernels get right; "
            f"give its table other layouts and values"
        )
    return None


def _load(impl: Impl) -> Path | None:
    """Now, so that a fault in it is reported once. Returns its module's file."""
    load_impl(impl)
    file = None if impl.is_file else getattr(sys.modules[impl.source], "__file__", None)
    return Path(file) if file else None
