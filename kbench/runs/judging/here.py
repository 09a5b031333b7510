"""Judges one submission on a device of this machine, as an ordinary run of one solution."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import fields, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from threading import Event

from ...formats.problems import Problem, digest_of
from ...model.errors import ProblemChanged, RunAborted, UsageError, mentions_full_disk
from ...model.job import Machine, Settings
from ...model.loaded import DIGEST_DIGITS
from ...model.outcome import WORKER_LOST, Cause, Outcome
from ...model.progress import Progress
from ...model.selection import EntryPoint, Selection
from ...results.rows import Result
from ...results.schema import Row
from ...system import machine
from ...system.disks import is_a_disk_full
from ..cache_folder import SessionCache
from ..executors.fork_server import ForkServers, is_cpu
from ..executors.local import LocalExecutor, builds_that_fit
from ..executors.process import call_in_worker
from ..executors.protocol import Cancelled
from ..executors.this_machine import plan_in_worker
from ..plan.fingerprint import fingerprint
from ..plan.plan import Plan
from ..plan.provenance import Provenance
from ..worker.messages import Start
from .feedback import feedback_on
from .pool import Place
from .submission import NAME, Submission
from .verdict import Verdict

_MAX_PLANS = 256  # a few kilobytes each, and more than the problems of one step of training
_GPU_BYTES_PER_SOLUTION = 2**32  # its two CUDA contexts take a quarter of that, even while it is being built


class SolutionChangedProblem(Exception):
    """Carries the verdict on a solution in whose run the problem's files changed."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict)
        self.verdict = verdict


class Device(Place):
    """One device of this machine. Any number of threads may judge on it at once."""

    def __init__(self, name: str | None, servers: ForkServers, references: SessionCache) -> None:
        self._name, self._servers, self._references = name, servers, references
        self._on_host = self._on_device = builds_that_fit()
        if name and not is_cpu(name):
            gpu = call_in_worker(servers, Start(name), partial(machine.target_of, name))
            self._on_device = gpu.memory_bytes // _GPU_BYTES_PER_SOLUTION
        self._plans = lru_cache(_MAX_PLANS)(self._plan)
        self._package_digest = cache(lambda: fingerprint(Selection()))

    def capacity(self, places: int) -> int:
        return max(min(self._on_host // places, self._on_device), 1)

    def judge(self, submission: Submission, cancel: Event) -> Verdict:
        """Returns the verdict, and leaves no file behind. Raises Cancelled, SolutionChangedProblem or UsageError."""
        problem, content = submission.problem, submission.content()
        selection = replace(submission.selection, device=self._name)
        plan = self._plans(problem, submission.digest, submission.placeholder(), selection, submission.settings)
        code = digest_of(f"{self._package_digest()} {submission.digest} ".encode() + content)
        provenance = Provenance(plan, f"x{code[:DIGEST_DIGITS]}")
        rows: list[Row] = []

        def verdict(ending: Outcome | None = None, lacked_room: bool = False) -> Verdict:
            if ending:  # which belongs to the case that was running
                job = plan.jobs[min(len(rows), len(plan.jobs) - 1)]
                rows[len(plan.jobs) - 1 :] = []
                rows.append(provenance.row(Result(job, ending, Machine(job.device))))
            shown = [_without_folder(row, folder) for row in rows]
            return Verdict(shown, feedback_on(shown, submission), lacked_room)

        try:
            with _solution_file(problem, content) as file:
                folder, solution = file.parent, problem.solved_by(NAME, file, 1)
                plan = replace(plan, jobs=[replace(job, implementation=solution) for job in plan.jobs])
                if submission.refusal:
                    return verdict(Outcome(Cause.LOAD_FAILED, submission.refusal))
                self._run(self._references.offered_to(plan, expects_more_runs=True), provenance, rows, cancel)
        except ProblemChanged:
            changed = Outcome(Cause.TAMPERED, "it changed the files of its problem")
            raise SolutionChangedProblem(verdict(changed)) from None
        except RunAborted as aborted:
            # With the solution's own files gone, a disk that has room shows that it was no disk's fault.
            if not mentions_full_disk(str(aborted)) or is_a_disk_full():
                raise
            return verdict(Outcome(Cause.EXCEPTION, str(aborted).partition(": ")[2] or str(aborted)), lacked_room=True)
        return verdict()

    def _plan(
        self, problem: Problem, digest: str, placeholder: bytes, selection: Selection, settings: Settings
    ) -> Plan:
        """Plans a problem for all of its solutions. `digest` only keeps the plans of an edited problem apart."""
        with _solution_file(problem, placeholder) as file:
            selection = replace(selection, cases=(str(problem.path),), impls=(EntryPoint(NAME, str(file), ""),))
            plan, worker = plan_in_worker(self._servers, selection, settings)
            worker.close()
        return replace(plan, selection=replace(selection, impls=(EntryPoint(NAME, file.name, ""),)))

    def _run(self, plan: Plan, provenance: Provenance, rows: list[Row], cancel: Event) -> None:
        """Appends the plan's rows to `rows`. It stops at a crash or a hang, which each case would only repeat."""
        if cancel.is_set():
            raise Cancelled
        with closing(LocalExecutor(self._servers, plan.jobs, Progress(), cancel=cancel)) as executor:
            for job in plan.jobs:
                result = executor.run(job)
                rows.append(provenance.row(result))
                if result.outcome.cause in WORKER_LOST:
                    return


@contextmanager
def _solution_file(problem: Problem, content: bytes) -> Iterator[Path]:
    """Yields a solution's file in a new folder. Afterwards it deletes that, and whatever the solution has built."""
    with ExitStack() as stack:
        try:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="kbench-", ignore_cleanup_errors=True))
            file = Path(folder, NAME + problem.path.suffix)
            file.write_bytes(content)
        except OSError as error:
            raise UsageError(f"cannot save a solution in a temporary folder: {error.strerror}") from None
        stack.callback(shutil.rmtree, problem.solved_by(NAME, file, 1).build_folder, ignore_errors=True)
        yield file


def _without_folder(row: Row, folder: Path) -> Row:
    """Returns a row that names the solution's file without its temporary folder, which no longer exists."""
    prefixes = [f"{each}{os.sep}" for each in (folder.resolve(), folder, os.path.relpath(folder))]
    texts = {each.name: text for each in fields(row) if isinstance(text := getattr(row, each.name), str)}
    for prefix in sorted(prefixes, key=len, reverse=True):
        texts = {name: text.replace(prefix, "") for name, text in texts.items()}
    return replace(row, **texts)  # type: ignore[arg-type]
