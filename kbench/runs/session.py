"""A selection and settings in, rows out. Every command that runs a kernel does so through a `Session`."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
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
from ..model.progress import Progress
from ..model.selection import Selection
from ..model.text import count, one_line
from ..results.records import as_frame
from ..results.rows import Result
from ..results.schema import Row
from ..results.status import Ending, exit_status
from ..results.writer import ResultWriter
from .executors.compilers import compile_ahead
from .executors.distribute import distribute, in_order
from .executors.fork_server import ForkServers
from .executors.local import LocalExecutor
from .executors.planning import choose_device, plan_in_worker, start_for
from .executors.process import call_in_worker
from .executors.protocol import Cluster
from .executors.reruns import LocalReruns
from .executors.revisits import revisited
from .executors.this_machine import ThisMachine
from .options import Request, options_from_keywords, parse_request
from .plan.plan import Plan
from .plan.provenance import Provenance
from .plan.resume import SameLibraries, SameMachine, open_writer, require_same_run

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")


@dataclass
class Run:
    """What came of a request."""

    plan: Plan
    rows: list[Row] = field(default_factory=list)  # those of a resumed file come first
    resumed: int = 0
    file: Path | None = None
    backup: Path | None = None  # where the file is now that was there before
    scripts: Mapping[Key, Script] = field(default_factory=dict)
    hints: Mapping[Key, str] = field(default_factory=dict)  # both by the first row of a group of failures

    @property
    def is_interrupted(self) -> bool:
        return len(self.rows) < len(self.plan.jobs)

    @property
    def ending(self) -> Ending:
        shard = self.plan.selection.shard
        return exit_status(self.rows, self.plan.user_kernels, self.is_interrupted, bool(shard and shard.total > 1))


class OpenPlan:
    """A plan's workers on this machine, for a caller that chooses which row comes when."""

    def __init__(self, plan: Plan, executor: LocalExecutor) -> None:
        self.plan, self._executor, self._provenance = plan, executor, Provenance(plan)
        self.loaded: set[Path] = set()  # the user's files that its workers have loaded so far

    def prepare(self, key: Key) -> None:
        """Waits for the builds that must be over before that row is measured."""
        self._executor.machine_for(self.plan.by_key[key])

    def row(self, key: Key) -> Row:
        return self._row(self._executor.run(self.plan.by_key[key]))

    def steps(self, key: Key) -> Generator[None, None, Row]:
        """Yields between the rounds of its timing, so that another plan's row can take turns with it."""
        return self._row((yield from self._executor.steps(self.plan.by_key[key], takes_turns=True)))

    def _row(self, result: Result) -> Row:
        self.loaded.update(each.path for each in result.outcome.loaded)
        return self._provenance.row(result)


class Session:
    """Runs kernels, and keeps torch imported between runs. Only `run`, `close` and `with` are public.

    Each run gets fresh workers, forked from a process that has imported torch and nothing of the user's. So a kernel
    runs as it is on disk now, and inherits nothing from an earlier one.
    """

    def __init__(self) -> None:
        if importing.in_progress:  # its worker would import that file again, without end
            raise UsageError('it starts a run as it is imported; put that under `if __name__ == "__main__":`')
        self._servers = ForkServers()

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends its processes. A later run starts new ones."""
        self._servers.close()

    def run(self, *ops: str, **options: Any) -> "pd.DataFrame":
        """Checks and times as `kbench run` does, and returns the rows with the columns of a result file.

        The options are the command's flags: dtype, shape, layout, k, suite, backend, device, impl, cases, set,
        stress, seed, no_time, no_guards, timeout, jobs, shard, ray, out, resume and shrink. Nothing is printed, and
        nothing is written without `out`. A wrong kernel is a row; bad usage raises `kbench.UsageError`.
        """
        request = parse_request(options_from_keywords(ops, options))
        if request.shrink_s and not request.out:
            raise UsageError("shrink saves its scripts beside the result file, so it needs out")
        run = self.execute(request, Progress(), saves=bool(request.out or request.resume))
        if run.is_interrupted:
            raise KeyboardInterrupt
        return as_frame(run.rows)

    def execute(self, request: Request, progress: Progress, saves: bool = True, hints: bool = False) -> Run:
        """Runs a request, and then explains its failures. Ctrl-C ends the run early, with the rows so far."""
        budget = Budget(request.shrink_s)
        with ExitStack() as stack:
            cluster = stack.enter_context(closing(self._cluster(request, progress, budget)))
            run, writer = Run(cluster.plan.sharded()), None
            if saves:
                writer = stack.enter_context(closing(open_writer(run.plan, request.out, request.resume)))
            for note in run.plan.notes:
                progress.note(note)
            try:
                _collect(cluster, run, writer, progress)
            except RunAborted as problem:
                raise UsageError(f"{problem}{_what_is_safe(run.rows, writer)}") from None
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
        plan, worker = plan_in_worker(self._servers, selection, settings, checkout)
        worker.close()
        return plan

    def compile_ahead(self, plan: Plan, progress: Progress) -> None:
        compile_ahead(self._servers, plan, progress)

    @contextmanager
    def open(self, plan: Plan, progress: Progress) -> Iterator[OpenPlan]:
        with closing(LocalExecutor(self._servers, plan.jobs, progress)) as executor:
            yield OpenPlan(plan, executor)

    def default_device(self) -> str:
        return choose_device(self._servers, None)

    def ask(self, question: Callable[[], T], selection: Selection | None = None) -> T:
        """Calls a function in a worker, where it may import torch and the selection's tables."""
        selection = selection or Selection()
        return call_in_worker(self._servers, start_for(selection, self.default_device()), question)

    def _cluster(self, request: Request, progress: Progress, budget: Budget) -> Cluster:
        if request.ray is None:
            progress.doing("importing torch and the tables")
            return ThisMachine(self._servers, request.selection, request.settings, request.devices, budget)
        from .executors.ray.cluster import RayCluster

        progress.doing(f"waiting for a worker of the Ray cluster at {one_line(request.ray)}")
        return RayCluster(request.ray, request.selection, request.settings)


def _collect(cluster: Cluster, run: Run, writer: ResultWriter | None, progress: Progress) -> None:
    """Adds to the run's rows, and saves each as it comes, so that an interrupt loses none."""
    plan, provenance, earlier = run.plan, Provenance(run.plan), writer.rows if writer else ()
    if writer and earlier:
        require_same_run(writer.path, earlier, plan, provenance.columns)
        provenance.columns["started"] = earlier[0].started
    run.rows, run.resumed = list(earlier), len(earlier)
    progress.begin(len(plan.jobs), len(earlier))
    executors = cluster.start(plan, progress)
    same_machine = SameMachine(writer.path if writer else Path(), earlier)
    same_libraries = SameLibraries(writer.path if writer else Path(), earlier)
    for key in same_machine.samples:
        same_machine.require(key[2], executors[0].machine_for(plan.by_key[key]))
    if writer:
        writer.go_on()

    rest = plan.only(plan.by_key.keys() - {row.key for row in earlier})
    cluster.compile_ahead(rest, progress)
    with closing(distribute(executors, rest.jobs)) as results:
        # An inspection of unchanged kernels is the very same file.
        for result in in_order(results, rest.jobs) if plan.settings.target else results:
            same_machine.require(result.job.implementation.name, result.machine)
            row = provenance.row(result)
            same_libraries.require(row)
            if writer:
                writer.write(row)
            run.rows.append(row)
            progress.advance()

    # The rounds of a row must all come from one machine, and its file must be one that can be written again.
    if len(executors) == 1 and (not writer or writer.path.is_file()):
        revised = revisited(executors[0], plan, run.rows[len(earlier) :], provenance.row, progress)
        if revised and (not writer or writer.revise(revised)):
            run.rows[len(earlier) :] = revised


def _what_is_safe(rows: Sequence[Row], writer: ResultWriter | None) -> str:
    if not (rows and writer):
        return ""
    kept = f"The {count(len(rows), 'row')} so far {'is' if len(rows) == 1 else 'are'} safe in {writer.path}"
    return f". {kept}; --resume goes on from there"
