"""Executes a request from start to end. Every command that runs a kernel does so through a `Session`."""

import os
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ..explain import Explainer
from ..explain.explanation import Budget, Script, Wanted
from ..loading import importing
from ..model.checkout import Checkout
from ..model.errors import RunAborted, UsageError
from ..model.job import Key, Settings
from ..model.options import RUN
from ..model.profile import Axes
from ..model.progress import Progress
from ..model.selection import Selection
from ..model.text import count, one_line
from ..results.rows import Result, as_frame
from ..results.schema import Row
from ..results.status import Ending, exit_status
from ..results.writer import ResultWriter
from .cache_folder import SessionCache
from .executors.compilers import compile_ahead
from .executors.distribute import distribute, in_order
from .executors.fork_server import ForkServers
from .executors.local import LocalExecutor
from .executors.process import call_in_worker
from .executors.protocol import Cluster
from .executors.reruns import LocalReruns
from .executors.revisits import revisited
from .executors.this_machine import ThisMachine, choose_device, plan_in_worker, start_for
from .judging.judges import Judges
from .judging.verdict import Verdict
from .options import Request, options_from_keywords, parse_judging, parse_request
from .plan.plan import Plan
from .plan.provenance import Provenance
from .plan.resume import ResumeCheck, open_writer
from .profiling import Profiled, profile_plan

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")


@dataclass
class Run:
    """The results of a request: its plan, its rows, the file that they are in, and the notes on its failures."""

    plan: Plan
    rows: list[Row] = field(default_factory=list)  # those of a resumed file come first
    resumed: int = 0  # the number of rows that the file already had
    file: Path | None = None
    backup: Path | None = None  # where an earlier file of the same name was moved to
    # These two have an entry for each group of failures, by the key of the group's first row.
    scripts: Mapping[Key, Script] = field(default_factory=dict)
    hints: Mapping[Key, str] = field(default_factory=dict)

    @property
    def is_interrupted(self) -> bool:
        return len(self.rows) < len(self.plan.jobs)

    @property
    def ending(self) -> Ending:
        """The exit status of the run, with the reason if nothing was judged."""
        shard = self.plan.selection.shard
        return exit_status(self.rows, self.plan.user_kernels, self.is_interrupted, bool(shard and shard.total > 1))


class OpenPlan:
    """Runs a plan's jobs on this machine one by one, in the order that the caller asks for them."""

    def __init__(self, plan: Plan, executor: LocalExecutor) -> None:
        self.plan, self._executor, self._provenance = plan, executor, Provenance(plan)
        self.loaded: set[Path] = set()  # the user's files that its workers have loaded so far

    def prepare(self, key: Key) -> None:
        """Starts a job's worker and waits for its builds, so that they do not disturb a measurement."""
        self._executor.machine_for(self.plan.by_key[key])

    def row(self, key: Key) -> Row:
        """Runs one job, and returns its row."""
        return self._row(self._executor.run(self.plan.by_key[key]))

    def steps(self, key: Key) -> Generator[None, None, Row]:
        """Runs one job as a generator that pauses between timing rounds, so that two jobs can be interleaved."""
        return self._row((yield from self._executor.steps(self.plan.by_key[key], takes_turns=True)))

    def _row(self, result: Result) -> Row:
        self.loaded.update(each.path for each in result.outcome.loaded)
        return self._provenance.row(result)


class Session:
    """Runs kernels, and keeps torch imported between runs. `run`, `judge`, `submit`, `close` and `with` are public.

    Each run gets fresh workers, forked from a process that has imported torch and nothing of the user's. So a kernel
    runs as it is on disk now, and inherits nothing from an earlier one. Only the results of references and their
    tolerances are kept, for as long as the reference and the inputs stay the same.
    """

    def __init__(self) -> None:
        if importing.in_progress:  # its worker would import that file again, without end
            raise UsageError('it starts a run as it is imported; put that under `if __name__ == "__main__":`')
        self._servers = ForkServers()
        self._cache = SessionCache()
        self._judges = Judges(self._servers, self._cache)
        self.expects_more_runs = True  # or else nothing is cached that only a later run could use

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, error_type: object, *details: object) -> None:
        with closing(self):
            if error_type is None:
                self._judges.wait()

    def close(self) -> None:
        """Cancels what was submitted, ends the session's processes, and deletes its cache. A later run starts anew."""
        with closing(self._cache), closing(self._servers):
            self._judges.close()

    def run(self, *ops: str, **options: Any) -> "pd.DataFrame":
        """Checks and times kernels as `kbench run` does, and returns a DataFrame with the columns of a result file.

        The keywords are the flags of `kbench run --help`, as in `dtype="bf16"` or `no_time=True`, except `--format` and
        `--all-rows`. Nothing is printed, and nothing is written without `out` or `resume`. A wrong kernel gives a row;
        bad usage raises `kbench.UsageError`.
        """
        request = parse_request(options_from_keywords(RUN, ops, options))
        if request.shrink_s and not request.out:
            raise UsageError("shrink saves its scripts beside the result file, so it needs out")
        run = self.execute(request, Progress(), saves=bool(request.out or request.resume))
        if run.is_interrupted:
            raise KeyboardInterrupt
        return as_frame(run.rows)

    def judge(self, problem: str | os.PathLike[str], source: str, **options: Any) -> Verdict:
        """Checks and times the text of one solution to the KernelBench problem or the definition at a path.

        The keywords are those of `run`, except the ones that name kernels, tables or a result file. Whatever the text
        is or does, it gets a verdict; bad usage raises `kbench.UsageError`.
        """
        return self._judges.judge(problem, source, parse_judging(options))

    def submit(self, problem: str | os.PathLike[str], source: str, **options: Any) -> Future[Verdict]:
        """Starts `judge` in the background, and returns the future of its verdict.

        Several solutions are judged at once, at most `jobs` if that is given. Leaving `with` waits for all of them.
        """
        return self._judges.submit(problem, source, parse_judging(options))

    def execute(self, request: Request, progress: Progress, saves: bool = True, hints: bool = False) -> Run:
        """Plans a request, runs its jobs, and explains its failures. Ctrl-C ends it early, with the rows so far.

        `saves` says whether to write a result file, and `hints` whether to look for what the failures depend on.
        """
        budget = Budget(request.shrink_s)
        with ExitStack() as stack:
            cluster = stack.enter_context(closing(self._plan_on_cluster(request, progress, budget)))
            run = Run(cluster.plan.sharded())
            if request.ray is None:
                run.plan = self._cache.offered_to(run.plan, self.expects_more_runs)
            writer = None
            if saves:
                writer = stack.enter_context(closing(open_writer(run.plan, request.out, request.resume)))
            for note in run.plan.notes:
                progress.note(note)
            try:
                _run_jobs(cluster, run, writer, progress)
            except RunAborted as problem:
                raise UsageError(f"{problem}{_resume_advice(run.rows, writer)}") from None
            except KeyboardInterrupt:
                pass
        if writer:
            run.file, run.backup = writer.path, writer.backup

        if any(row.is_broken for row in run.rows) and not (run.is_interrupted or request.ray):
            progress.doing("looking into the failures")
            wanted = Wanted(hints, request.shrink_s if run.file else 0, run.file)
            with closing(LocalReruns(self._servers)) as reruns:
                run.hints, run.scripts = Explainer(reruns, budget).notes(run.plan.by_key, run.rows, wanted)
        return run

    def plan(self, selection: Selection, settings: Settings, checkout: Checkout | None = None) -> Plan:
        """Expands a selection to jobs without running any. A gate passes the `checkout` of one of its sides."""
        plan, worker = plan_in_worker(self._servers, selection, settings, checkout)
        worker.close()
        return plan

    def profile(self, request: Request, axes: Axes, progress: Progress) -> list[Profiled]:
        """Checks, times and profiles the cases of a request, and tries the configurations of `axes`."""
        progress.doing("importing torch and the tables")
        plan = self._cache.offered_to(self.plan(request.selection, request.settings), expects_more_runs=True)
        for note in plan.notes:
            progress.note(note)
        return profile_plan(self._servers, plan, axes, progress)

    def compile_ahead(self, plan: Plan, progress: Progress) -> None:
        """Compiles the plan's GPU kernels in parallel, so that its jobs find them in the cache."""
        compile_ahead(self._servers, plan, progress)

    @contextmanager
    def open(self, plan: Plan, progress: Progress) -> Iterator[OpenPlan]:
        """Gives the caller an `OpenPlan` to run jobs with, and ends its workers afterwards."""
        plan = self._cache.offered_to(plan, expects_more_runs=False)
        with closing(LocalExecutor(self._servers, plan.jobs, progress)) as executor:
            yield OpenPlan(plan, executor)

    def default_device(self) -> str:
        """Returns "cuda:0" if there is a GPU, and "cpu" otherwise."""
        return choose_device(self._servers, None)

    def ask(self, question: Callable[[], T], selection: Selection | None = None) -> T:
        """Calls a function in a worker and returns its result. It may import torch and the selection's tables."""
        selection = selection or Selection()
        return call_in_worker(self._servers, start_for(selection, self.default_device()), question)

    def _plan_on_cluster(self, request: Request, progress: Progress, budget: Budget) -> Cluster:
        """Plans the request where it will run, on this machine or a Ray cluster. The result holds the plan."""
        if request.ray is None:
            progress.doing("importing torch and the tables")
            return ThisMachine(self._servers, request.selection, request.settings, request.devices, budget)
        from .executors.ray.cluster import RayCluster

        progress.doing(f"waiting for a worker of the Ray cluster at {one_line(request.ray)}")
        return RayCluster(request.ray, request.selection, request.settings)


def _run_jobs(cluster: Cluster, run: Run, writer: ResultWriter | None, progress: Progress) -> None:
    """Runs the jobs that have no row yet, and appends their rows to `run`. Each is saved as it comes."""
    plan = run.plan
    provenance = Provenance(plan)

    # A resumed file keeps its rows, if they are from the same run on the same kind of machine.
    earlier = writer.rows if writer else ()
    resume_check = ResumeCheck(writer.path if writer else Path(), earlier)
    if earlier:
        resume_check.require_same_run(plan, provenance.columns)
        provenance.columns["started"] = earlier[0].started
    run.rows, run.resumed = list(earlier), len(earlier)
    progress.begin(len(plan.jobs), len(earlier))
    executors = cluster.start(plan, progress)
    for backend, key in resume_check.key_per_backend().items():
        resume_check.require_same_machine(backend, executors[0].machine_for(plan.by_key[key]))
    if writer:
        writer.go_on()

    remaining = plan.only(plan.by_key.keys() - {row.key for row in earlier})
    cluster.compile_ahead(remaining, progress)
    with closing(distribute(executors, remaining.jobs)) as finished:
        # An inspection keeps the plan's order, so that unchanged kernels give an identical file.
        results = in_order(finished, remaining.jobs) if plan.settings.target else finished
        for result in results:
            resume_check.require_same_machine(result.job.implementation.name, result.machine)
            row = provenance.row(result)
            resume_check.require_same_libraries(row)
            if writer:
                writer.write(row)
            run.rows.append(row)
            progress.advance()

    # CPU cases are timed again. All rounds of a row must come from one machine, and the file must be rewritable.
    if len(executors) == 1 and (not writer or writer.path.is_file()):
        revised = revisited(executors[0], plan, run.rows[len(earlier) :], provenance.row, progress)
        if revised and (not writer or writer.revise(revised)):
            run.rows[len(earlier) :] = revised


def _resume_advice(rows: Sequence[Row], writer: ResultWriter | None) -> str:
    """Returns the end of an error message that says where the rows so far are saved, or "" if none are."""
    if not (rows and writer):
        return ""
    kept = f"The {count(len(rows), 'row')} so far {'is' if len(rows) == 1 else 'are'} safe in {writer.path}"
    return f". {kept}; --resume goes on from there"
