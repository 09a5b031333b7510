"""Compiles a plan's GPU kernels in parallel, with no GPU: for an inspection, or ahead of a run."""

from collections import deque
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import replace

import torch

from .. import machine
from ..backends import REFERENCE, Backend
from ..inspection.targets import Target
from ..results.schema import Key, Row
from .lanes import Lane, spread
from .plan import Plan
from .run import Announce, Run, Settings

_CASES_PER_PROCESS = 24  # fewer compile in the time that it takes to start one
_MOST_PROCESSES = 16
_BYTES_PER_PROCESS = 2**30


def compile_plan(plan: Plan, settings: Settings) -> Generator[Row, None, None]:
    """For `settings.target`, in no fixed order. A process serves one backend, so those may have to take turns."""
    backends, cores = list(dict.fromkeys(batch.backend for batch in plan.batches)), _cores(settings.jobs)
    for start in range(0, len(backends), cores):
        parts = [_part_of(plan, backend) for backend in backends[start : start + cores]]
        spare, cases = cores - len(parts), sum(part.size for part in parts)
        lanes: list[tuple[Lane, deque[Key]]] = []
        with ExitStack() as stack:
            for part in parts:
                keys = deque(part.work)
                for _ in range(1 + min(spare * part.size // cases, part.size // _CASES_PER_PROCESS)):
                    lanes.append((stack.enter_context(closing(Run(part, settings, lambda doing: None))), keys))
            yield from spread(lanes)


def compile_ahead(plan: Plan, settings: Settings, announce: Announce) -> None:
    """Fills the compilers' caches, and ends before anything is timed. The run itself reports what fails here."""
    batches = [
        batch
        for batch in plan.batches
        if batch.device != "cpu" and not (batch.backend.peer or batch.backend.name == REFERENCE)
    ]
    part = replace(plan, batches=batches)
    if _cores(settings.jobs) > 1 and part.size >= 2 * _CASES_PER_PROCESS:
        announce("compiling ahead")
        warming = replace(settings, target=_target_of(batches[0].device), warms_up=True)
        with closing(compile_plan(part, warming)) as rows:
            for done, _ in enumerate(rows, 1):
                announce(f"compiling ahead: {done:,} of {part.size:,} cases")


def _part_of(plan: Plan, backend: Backend) -> Plan:
    return replace(plan, batches=[batch for batch in plan.batches if batch.backend == backend])


def _cores(jobs: int | None) -> int:
    room = machine.free_memory(torch.device("cpu")) // _BYTES_PER_PROCESS
    return jobs or max(min(machine.cpu_cores(), _MOST_PROCESSES, room), 1)


def _target_of(device: str) -> Target:
    gpu = torch.cuda.get_device_properties(device)
    name = gpu.gcnArchName.partition(":")[0] if torch.version.hip else f"sm_{gpu.major}{gpu.minor}"
    shared = getattr(gpu, "shared_memory_per_block_optin", 2**16)
    return Target(
        name, gpu.name, (gpu.major, gpu.minor), gpu.multi_processor_count, shared, gpu.total_memory, gpu.warp_size
    )
