"""The worker process: takes jobs from its parent until the connection closes."""

import gc
import os
import warnings
from contextlib import suppress
from multiprocessing.connection import Connection

from .. import catalog
from ..backends import REFERENCE, Backend
from ..catalog import Table
from ..errors import UsageError
from ..inspection import stand_ins
from ..own.loading import keep_compiling
from ..results.schema import DETAIL_LIMIT
from ..spec import Case
from ..text import one_line
from ..timing.rounds import unpaced
from .messages import Job, Ready, Setup, ShrinkJob, Stage, Turn

_WORTH_COLLECTING = 2**22  # elements


def main(connection: str) -> None:
    descriptor = int(connection)
    os.set_inheritable(descriptor, False)
    with suppress(EOFError, ConnectionError):
        parent = Connection(descriptor)
        setup: Setup = parent.recv()
        (_compile if setup.target else _run)(parent, setup)


def _compile(parent: Connection, setup: Setup) -> None:
    assert setup.target
    stand_ins.install(setup.target, setup.warms_up)

    from ..inspection.execute import Inspection

    warnings.simplefilter("ignore")
    cases, broken = _load_tables(setup)
    inspections = {table: Inspection(table, setup, lambda stage: parent.send(Stage(stage))) for table in cases}
    parent.send(Ready(broken=broken))
    while True:
        job: Job = parent.recv()
        parent.send(inspections[job.table].run(cases[job.table][job.case]))


def _run(parent: Connection, setup: Setup) -> None:
    import torch

    from .. import machine
    from ..own import interpreter
    from .execute import Execution

    warnings.simplefilter("ignore")  # nobody reads them, and they would bury a crash's last words
    device = torch.device(setup.device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    elif setup.backend.own:
        interpreter.install()
    elif setup.backend.interpreted:
        interpreter.speed_up()

    def await_turn() -> None:
        parent.send(Turn())
        parent.recv()

    cases, broken = _load_tables(setup)
    executions = {table: Execution(table, setup, lambda stage: parent.send(Stage(stage))) for table in cases}
    threads = torch.get_num_threads() if device.type == "cpu" else None
    parent.send(Ready(machine.hardware(device), threads, broken))

    while True:
        job: Job | ShrinkJob = parent.recv()
        execution, case = executions[job.table], cases[job.table][job.case]
        if isinstance(job, ShrinkJob):
            from ..shrink.search import shrink  # most workers never do

            outcome = shrink(execution, case, job.detail, job.budget_s, parent.send)
        else:
            outcome = execution.run(case, job.may_capture, await_turn if job.paced else unpaced)
        if outcome.status in ("fail", "error") and case.elements > _WORTH_COLLECTING:
            gc.collect()  # a traceback holds the case's tensors in a cycle
        if device.type == "cuda" and not outcome.spoilt:
            torch.cuda.empty_cache()  # a captured graph's pool is of no use to the next case
        parent.send(outcome)


def _load_tables(setup: Setup) -> tuple[dict[Table, dict[str, Case]], dict[Table, str]]:
    """The cases of those that are usable, and what is wrong with the others."""
    broken = {table: problem for table in setup.tables if (problem := _prepare(table, setup.backend))}
    return {table: catalog.cases_of(table, setup.extra_shapes) for table in setup.tables if table not in broken}, broken


def _prepare(table: Table, backend: Backend) -> str | None:
    """Import and build now, so that it counts against no case's timeout."""
    try:
        op = catalog.load(table)
        backend.kernel(op)
        keep_compiling()
        if op.prepare and backend.name != REFERENCE and not (backend.impl or backend.peer):
            op.prepare(backend.name)
    except UsageError as error:
        return one_line(str(error), DETAIL_LIMIT)
    except Exception as error:
        compiler_errors = " ".join(line for line in str(error).splitlines() if "error:" in line)
        return one_line(f"the {backend.name} backend did not build: {compiler_errors or error}", DETAIL_LIMIT)
    return None
