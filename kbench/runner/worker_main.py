"""The worker process: takes jobs from its parent until the connection closes."""

import ctypes
import os
import signal
import sys
import warnings
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from .. import catalog
from ..backends import REFERENCE
from ..results.schema import DETAIL_LIMIT
from ..text import one_line
from ..timing.rounds import unpaced
from .messages import Job, Ready, Setup, Stage, Turn

_PR_SET_PDEATHSIG = 1


def main(connection: str) -> None:
    descriptor = int(connection)
    if sys.platform == "linux":  # a hung kernel would never notice that its parent was killed
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    os.set_inheritable(descriptor, False)
    with suppress(EOFError, ConnectionError):
        _serve(Connection(descriptor))


def _serve(parent: Connection) -> None:
    setup: Setup = parent.recv()

    import torch

    from .. import machine
    from .execute import Execution

    warnings.simplefilter("ignore")  # nobody reads them, and they would bury a crash's last words
    device = torch.device(setup.device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    broken = {table: problem for table in setup.tables if (problem := _prepare(table, setup.backend))}
    cases = {table: catalog.load(table).cases(setup.extra_shapes) for table in setup.tables}
    threads = torch.get_num_threads() if device.type == "cpu" else None
    parent.send(Ready(machine.hardware(device), threads, broken))

    def await_turn() -> None:
        parent.send(Turn())
        parent.recv()

    while True:
        job: Job = parent.recv()
        pace = await_turn if job.paced else unpaced
        execution = Execution(catalog.load(job.table), setup, lambda stage: parent.send(Stage(stage)), pace)
        outcome = execution.run(cases[job.table][job.case], job.may_capture)
        if device.type == "cuda" and not outcome.spoilt:
            torch.cuda.empty_cache()  # a captured graph's pool is of no use to the next case
        parent.send(outcome)


def _prepare(table: Path, backend: str) -> str | None:
    """Build now, so that it counts against no case's timeout."""
    prepare = catalog.load(table).prepare
    try:
        if prepare and backend != REFERENCE:
            prepare(backend)
    except Exception as error:
        compiler_errors = [line for line in str(error).splitlines() if "error:" in line]
        return one_line(f"the {backend} backend did not build: {' '.join(compiler_errors) or error}", DETAIL_LIMIT)
    return None
