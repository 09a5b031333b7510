"""Runs a gate from end to end: plans both sides, measures every case, repeats the suspects, and compares."""

from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace

from ..compare.criteria import Criteria
from ..compare.verdicts import Comparison
from ..formats.implementations import NamedKernel, UserKernel
from ..model.checkout import Checkout
from ..model.errors import NothingToRun, UsageError
from ..model.job import Key, Settings
from ..model.progress import Progress
from ..model.selection import Selection
from ..model.text import count
from ..results.reader import Results
from ..results.schema import Row
from ..results.status import exit_status
from ..results.writer import ResultWriter, check_destination
from ..runs.options import Options, names_user_code, parse_selection, parse_settings
from ..runs.plan.plan import Plan
from ..runs.session import Session
from .baselines import Baseline, Measured, RevisionBaseline, SavedBaseline, require_a_baseline
from .revisions import Revisions, SidesChanged
from .scratch import scratch_folder
from .sides import Sides, gather_sides
from .suspects import confirm


def run_gate(base: str, options: Options, criteria: Criteria, progress: Progress) -> Comparison:
    """Measures the working tree and compares it with `base`, which is a revision or a result file.

    With no seed among the options, that of a saved baseline is taken.
    """
    settings = parse_settings(replace(options, seed=options.seed or 0))
    out = None if options.out is None else check_destination(options.out)
    with scratch_folder() as scratch, Session() as session:
        sides = gather_sides(base, scratch, names_user_code(options), progress)
        selection = parse_selection(options, known_ops=sides.builtin_ops)
        settings = settings._replace(seed=sides.default_seed) if options.seed is None else settings
        sides.run_build_command()
        passes = _Passes(session, sides, selection, settings, criteria, progress)
        for note in passes.plan.notes:
            progress.note(note)

        session.compile_ahead(passes.plan, progress)
        with ExitStack() as stack:
            save = stack.enter_context(closing(ResultWriter(out, "gate"))).write if out else None
            first = passes.measure(passes.plan.by_key, save)
        before = passes.baseline.results({row.key: row for row, _ in first if row})
        new = Results(sides.new_label, [row for _, row in first])
        comparison = confirm(before, new, passes.remeasure, criteria, interleaved=passes.baseline.interleaved)
    if not comparison.fails:
        if reason := exit_status(new.rows, passes.plan.user_kernels).reason:
            raise UsageError(reason)
        require_a_baseline(before, new)
    return replace(comparison, notes=[*sides.notes, *comparison.notes])


@dataclass
class _Passes:
    """Measures cases on both sides, and plans them again whenever a side turns out to need a build or a file."""

    session: Session
    sides: Sides
    selection: Selection
    settings: Settings
    criteria: Criteria
    progress: Progress

    def __post_init__(self) -> None:
        self._make_plans()

    def measure(self, keys: Collection[Key], save: Callable[[Row], None] | None = None) -> list[Measured]:
        done: dict[Key, Measured] = {}
        while (rest := self.plan.only(set(keys) - done.keys())).jobs:
            self.progress.begin(len(keys), len(done))
            try:
                with (
                    self.session.open(rest, self.progress) as new,
                    closing(self.baseline.measure(self.session, new, self.progress)) as pairs,
                ):
                    for pair in pairs:
                        done[pair[1].key] = pair
                        if save:
                            save(pair[1])
                        self.progress.advance()
            except SidesChanged:
                self._make_plans()
        return list(done.values())

    def remeasure(self, keys: Collection[Key]) -> list[Measured]:
        self.progress.doing(f"measuring {count(len(keys), 'case')} again in fresh processes")
        self.session.close()  # forks of one server share its memory layout, and so its bias in time
        return self.measure(keys)

    def _make_plans(self) -> None:
        while True:
            self.progress.doing("importing torch and the tables")
            with suppress(SidesChanged):
                self.plan, self.baseline = self._plan_both()
                return

    def _plan_both(self) -> tuple[Plan, Baseline]:
        base, new, revisions = self.sides.base, self.sides.new, self.sides.revisions
        if isinstance(base, Results):
            return (plan := self._plan_of(new)), SavedBaseline(base, plan, self.sides.new_label, self.criteria)
        with ThreadPoolExecutor() as threads:  # each side may build as it is imported
            planning = threads.submit(self._plan_of, base)
            try:
                plan = self._plan_of(new)
            except BaseException:
                self.session.close()  # or the other thread would have to be waited for
                raise
        if revisions:
            if isinstance(failure := planning.exception(), UsageError):
                revisions.verify((), plan.loaded, str(failure))
            revisions.verify(planning.result().loaded, plan.loaded, base_is_empty=not planning.result().jobs)
            _require_code_in_the_repository(plan, revisions)
        return plan, RevisionBaseline(planning.result(), base.label, revisions)

    def _plan_of(self, checkout: Checkout | None) -> Plan:
        try:
            return self.session.plan(self.selection, self.settings, checkout)
        except NothingToRun as nothing:
            if checkout and checkout.is_base:
                return Plan(self.selection, self.settings, [], [str(nothing)], checkout)
            raise UsageError(f"in {self.sides.new_label}, {nothing}") from None
        except UsageError as problem:
            if not checkout:
                raise
            raise UsageError(self._describe_load_failure(checkout, checkout.shorten(str(problem)))) from None

    def _describe_load_failure(self, checkout: Checkout, problem: str) -> str:
        if checkout.is_base and self.sides.revisions:  # `Revisions.verify` names the side
            return problem
        if self.selection.has_user_code:
            return f"in {checkout.label}: {problem}"
        message = f"cannot load the tables of {checkout.label}: {problem}"
        if checkout.is_base:
            return f"{message}. Both sides run in this version of kbench, so choose a base whose tables load in it"
        return message


def _require_code_in_the_repository(plan: Plan, revisions: Revisions) -> None:
    """Raises UsageError if no selected kernel comes from the repository, since each would be compared with itself."""
    implementations = list(dict.fromkeys(job.implementation for job in plan.jobs))
    users = [each for each in implementations if isinstance(each, UserKernel)]
    if any(each.source_file and revisions.is_from_repository(each.source_file) for each in users):
        return
    if revisions.base.folder and not users:  # only kbench's own kernels, of which each side has a copy
        return
    first = (users or implementations)[0]
    what = first.entry_point.target if isinstance(first, NamedKernel) else f"{first.table.op} on {first.name}"
    raise UsageError(
        f"{what} is not loaded from this repository, so both sides would run the same code; "
        f"name a file there, or install its package from there"
    )
