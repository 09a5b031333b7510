"""Works through a plan and yields a row for each case as it finishes."""

import platform
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from statistics import median

from .. import __version__, machine
from ..layouts import format_shape
from ..results.schema import Row
from .messages import Job, Setup, Timing
from .plan import Plan
from .worker import Worker


@dataclass(frozen=True)
class Settings:
    seed: int
    timed: bool
    timeout_s: float


def run_plan(plan: Plan, settings: Settings, announce: Callable[[str], None]) -> Generator[Row, None, None]:
    """Closing the generator stops every worker. `announce` hears what is being waited for."""
    started = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
    torch_version, triton_version = machine.version("torch"), machine.version("triton")
    selection = plan.selection.to_json()
    with ExitStack() as stack:
        workers = {setup.backend: stack.enter_context(closing(Worker(setup))) for setup in _setups(plan, settings)}
        # Untimed backends go first, while the others build. Nothing is timed until every build is over.
        for batch in sorted(plan.batches, key=lambda batch: not batch.backend.interpreted):
            worker, commit = workers[batch.backend.name], machine.commit(batch.table)
            for name in [batch.backend.name] if batch.backend.interpreted else workers:
                announce(f"preparing the {name} backend")
                workers[name].wait_until_ready()
            for case in batch.cases:
                announce(f"{batch.op} {batch.backend.name} {case.id}")
                outcome = worker.run(Job(batch.table, case.id), settings.timeout_s)
                row = Row(
                    op=batch.op,
                    case=case.id,
                    backend=batch.backend.name,
                    dtype=case.dtype,
                    shape=format_shape(case.shape),
                    layout=case.layout,
                    status=outcome.status,
                    max_error=outcome.max_error,
                    detail=outcome.detail,
                    seed=settings.seed,
                    selection=selection,
                    planned=plan.size,
                    device=batch.device,
                    hardware=worker.ready.hardware,
                    threads=worker.ready.threads,
                    torch=torch_version,
                    triton=triton_version,
                    python=platform.python_version(),
                    kbench=__version__,
                    commit=commit,
                    started=started,
                )
                yield _with_timing(row, outcome.timing) if outcome.timing else row


def _setups(plan: Plan, settings: Settings) -> list[Setup]:
    devices = {batch.backend.name: batch.device for batch in plan.batches}
    return [
        Setup(
            backend=name,
            device=device,
            tables=tuple(batch.table for batch in plan.batches if batch.backend.name == name),
            extra_shapes=plan.selection.shapes,
            seed=settings.seed,
            timed=settings.timed,
        )
        for name, device in devices.items()
    ]


def _with_timing(row: Row, timing: Timing) -> Row:
    time_us, ref_us = median(timing.device.kernel), median(timing.device.control)
    gbps = timing.bytes / time_us / 1e3
    return replace(
        row,
        timer=timing.timer,
        time_us=time_us,
        ref_us=ref_us,
        speedup=ref_us / time_us,
        host_us=median(timing.host.kernel) if timing.host.kernel else None,
        ref_host_us=median(timing.host.control) if timing.host.control else None,
        bytes=timing.bytes,
        gbps=gbps,
        ceiling_gbps=timing.ceiling_gbps,
        ceiling_share=gbps / timing.ceiling_gbps,
        rounds_us=timing.device.kernel,
        ref_rounds_us=timing.device.control,
        host_rounds_us=timing.host.kernel,
        ref_host_rounds_us=timing.host.control,
    )
