"""Works through a plan and yields a row for each case as it finishes."""

import platform
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from statistics import median

from .. import __version__, machine
from ..commit import commit_of
from ..errors import UsageError
from ..results.schema import VACUOUS, Key, Row, with_rates
from .messages import Job, Setup, Timing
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


def run_plan(plan: Plan, settings: Settings, announce: Announce) -> Generator[Row, None, None]:
    """Closing the generator stops every worker."""
    with closing(Run(plan, settings, announce)) as run:
        for key in run.work:
            run.prepare(key)
            yield run.row(key)


def require_a_verdict(rows: Sequence[Row], plan: Plan) -> None:
    """Skips are no success: not for a whole run, and not for one kernel of the user's beside others that ran."""
    if all(row.status == "skip" for row in rows):
        raise UsageError("nothing ran: every case was skipped")
    for name in dict.fromkeys(batch.backend.name for batch in plan.batches if batch.backend.own):
        if {row.status for row in rows if row.backend == name and not row.detail.startswith(VACUOUS)} == {"skip"}:
            raise UsageError(f"nothing of {name} was checked: every case with a result was skipped")


class Run:
    """A plan's workers, started at once."""

    def __init__(self, plan: Plan, settings: Settings, announce: Announce) -> None:
        self.work = plan.work
        self._settings, self._announce = settings, announce
        self._commits = {
            batch.source: (plan.tree and plan.tree.commit) or (commit_of(batch.source) if batch.source else "")
            for batch in plan.batches
        }
        self._selection = plan.selection.to_json()
        self._started = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
        self._versions = machine.version("torch"), machine.version("triton")
        with ExitStack() as stack:
            self._workers = {
                setup.backend: stack.enter_context(closing(Worker(setup))) for setup in setups(plan, settings)
            }
            self.close = stack.pop_all().close

    def prepare(self, key: Key) -> None:
        """Nothing is timed until every build is over."""
        backend = self.work[key][0].backend
        for each in [backend] if backend.interpreted else self._workers:
            if not self._workers[each].is_ready:
                self._announce(f"preparing the {each.name} backend")
                self._workers[each].wait_until_ready()

    def row(self, key: Key) -> Row:
        return take_turns([self.turns(key, paced=False)])[0]

    def turns(self, key: Key, paced: bool) -> Generator[None, None, Row]:
        batch, case = self.work[key]
        worker = self._workers[batch.backend]
        self._announce(f"{batch.op} {batch.backend.name} {case.id}")
        outcome = yield from worker.turns(Job(batch.table, case.id, paced=paced), self._settings.timeout_s)
        row = replace(
            batch.row(case, outcome.status),
            max_error=outcome.max_error,
            detail=outcome.detail,
            seed=self._settings.seed,
            selection=self._selection,
            planned=len(self.work),
            hardware=worker.ready.hardware,
            threads=worker.ready.threads,
            torch=self._versions[0],
            triton=self._versions[1],
            python=platform.python_version(),
            kbench=__version__,
            commit=self._commits[batch.source],
            started=self._started,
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
        rounds_us=timing.device.kernel,
        ref_rounds_us=timing.device.control,
        host_rounds_us=timing.host.kernel,
        ref_host_rounds_us=timing.host.control,
    )
    return with_rates(timed)
