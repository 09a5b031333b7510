"""Works through a plan and yields a row for each case as it finishes."""

import json
import platform
from array import array
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from statistics import median
from threading import Event
from typing import Any

from .. import __version__, machine
from ..commit import commit_of
from ..errors import Halted, UsageError, tells_of_a_full_disk
from ..inspection.targets import Target
from ..results.schema import VACUOUS, Key, Row, with_rates
from .messages import Job, Outcome, Setup, Timing
from .plan import Plan
from .turns import take_turns
from .worker import Worker

Announce = Callable[[str], None]  # hears what is being waited for


@dataclass(frozen=True)
class Settings:
    seed: int
    timed: bool
    timeout_s: float
    guards: bool = True
    jobs: int | None = None  # processes that compile at once
    target: Target | None = None  # compile for this GPU, and run nothing
    warms_up: bool = False  # that is done only to fill the caches

    def to_json(self) -> str:
        return json.dumps(
            {"timed": self.timed, "guards": self.guards, "timeout": self.timeout_s}, separators=(",", ":")
        )


def run_plan(plan: Plan, settings: Settings, announce: Announce) -> Generator[Row, None, None]:
    """Closing the generator stops every worker."""
    with closing(Run(plan, settings, announce)) as run:
        for key in run.work:
            yield run.row(key)


def require_a_verdict(rows: Sequence[Row], plan: Plan) -> None:
    """Skips are no success: not for a whole run, and not for one kernel of the user's beside others that ran."""
    if all(row.status == "skip" for row in rows):
        raise UsageError("nothing ran: every case was skipped")
    for name in dict.fromkeys(batch.backend.name for batch in plan.batches if batch.backend.own):
        if {row.status for row in rows if row.backend == name and not row.detail.startswith(VACUOUS)} == {"skip"}:
            raise UsageError(f"nothing of {name} was checked: every case with a result was skipped")


def provenance(plan: Plan, settings: Settings) -> dict[str, Any]:
    """The columns that are the same for a whole run, wherever a row is measured."""
    columns = {"selection": plan.selection.to_json(), "planned": plan.size, "kbench": __version__}
    if settings.target:  # with no date or digest, an inspection of unchanged kernels is the very same file
        return {**columns, "target": settings.target.name, "device": ""}
    return {
        **columns,
        "seed": settings.seed,
        "planned_in_all": plan.size_in_all,
        "settings": settings.to_json(),
        "started": datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ"),
    }


class Run:
    """A plan's workers, started at once. Another thread may end a wait for them with `cancel`."""

    def __init__(self, plan: Plan, settings: Settings, announce: Announce) -> None:
        self.work = plan.work
        self._settings, self._announce = settings, announce
        self._commits = {
            source: (plan.tree and plan.tree.commit) or (commit_of(source) if source and not settings.target else "")
            for source in {batch.source for batch in plan.batches}
        }
        versions = {name: machine.version(name) for name in ("torch", "triton")}
        self._columns = {**provenance(plan, settings), **versions, "python": platform.python_version()}
        self._cancel = cancel = Event()
        with ExitStack() as stack:
            self._workers = {
                setup.backend: stack.enter_context(closing(Worker(setup, cancel))) for setup in setups(plan, settings)
            }
            self.close = stack.pop_all().close

    def cancel(self) -> None:
        self._cancel.set()

    def wait_until_free(self) -> None:
        """A device of this machine always is."""

    def prepare(self, key: Key) -> None:
        """Nothing is timed until every build is over."""
        backend = self.work[key][0].backend
        for each in [backend] if backend.interpreted else self._workers:
            if not self._workers[each].is_ready:
                self._announce(f"preparing the {each.name} backend")
                self._workers[each].wait_until_ready()

    def outline(self, key: Key) -> Row:
        """The row's account of the run and the machine, with nothing measured."""
        self.prepare(key)
        return self._row_of(key, Outcome("skip"))

    def row(self, key: Key) -> Row:
        self.prepare(key)
        return take_turns([self.turns(key, paced=False)])[0]

    def turns(self, key: Key, paced: bool) -> Generator[None, None, Row]:
        batch, case = self.work[key]
        self._announce(f"{batch.op} {batch.backend.name} {case.id}")
        job = Job(batch.table, case.id, paced=paced)
        outcome = yield from self._workers[batch.backend].turns(job, self._settings.timeout_s)
        if outcome.status == "error" and tells_of_a_full_disk(outcome.detail):  # no fault of the kernel's
            raise Halted(f"a disk is full, at {batch.op} {case.id}: {outcome.detail}")
        return self._row_of(key, outcome)

    def _row_of(self, key: Key, outcome: Outcome) -> Row:
        batch, case = self.work[key]
        ready = self._workers[batch.backend].ready
        row = replace(
            batch.row(case, outcome.status),
            max_error=outcome.max_error,
            detail=outcome.detail,
            kernels=outcome.kernels,
            hardware=ready.hardware,
            threads=ready.threads,
            commit=self._commits[batch.source],
            **self._columns,
        )
        return _with_timing(row, outcome.timing) if outcome.timing else row


def setups(plan: Plan, settings: Settings) -> list[Setup]:
    devices = {batch.backend: batch.device for batch in plan.batches}
    return [
        Setup(
            backend=backend,
            device=device,
            tables=tuple(batch.table for batch in plan.batches if batch.backend == backend),
            extra_shapes=plan.selection.shapes,
            seed=settings.seed,
            timed=settings.timed,
            tree=plan.tree,
            guards=settings.guards,
            target=settings.target,
            warms_up=settings.warms_up,
        )
        for backend, device in devices.items()
    ]


def _with_timing(row: Row, timing: Timing) -> Row:
    timed = replace(
        row,
        timer=timing.timer,
        time_us=median(timing.device.kernel),
        ref_us=median(timing.device.control),
        host_us=median(timing.host.kernel) if timing.host.kernel else None,
        ref_host_us=median(timing.host.control) if timing.host.control else None,
        bytes=timing.bytes,
        flops=timing.flops,
        ceiling_gbps=timing.ceiling_gbps,
        sm_mhz=timing.sm_mhz,
        disturbed=timing.disturbed,
        # A long run keeps every row, and tuples would take twice the memory.
        rounds_us=array("d", timing.device.kernel),
        ref_rounds_us=array("d", timing.device.control),
        host_rounds_us=array("d", timing.host.kernel),
        ref_host_rounds_us=array("d", timing.host.control),
    )
    return with_rates(timed)
