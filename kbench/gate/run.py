"""Runs the gate's passes."""

from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ..compare.criteria import Criteria
from ..compare.verdicts import Comparison
from ..model.checkout import Checkout, Mirror
from ..model.errors import NothingToRun, UsageError
from ..model.job import Key, Settings
from ..model.progress import Progress
from ..model.selection import Selection
from ..model.text import count
from ..plan.options import Options, names_user_code, parse_selection, parse_settings
from ..plan.plan import Plan
from ..results.reader import Results
from ..results.schema import Row
from ..results.status import exit_status
from ..results.writer import ResultWriter, check_destination
from ..session import Session
from ..sources.implementations import NamedKernel, UserKernel
from .baselines import Baseline, Measured, RevisionBaseline, SavedBaseline
from .sides import Sides, gather_sides
from .suspects import confirm


def run_gate(session: Session, base: str, options: Options, criteria: Criteria, progress: Progress) -> Comparison:
    """With no seed among the options, that of a saved baseline is taken."""
    settings = parse_settings(replace(options, seed=options.seed or 0))
    out = None if options.out is None else check_destination(options.out)
    with TemporaryDirectory(prefix="kbench-gate-") as scratch:
        sides = gather_sides(base, Path(scratch), names_user_code(options))
        selection = parse_selection(options, known_ops=sides.ops)
        settings = settings._replace(seed=sides.seed) if options.seed is None else settings
        progress.doing("importing torch and the tables")
        plan, baseline = _make_plans(session, sides, selection, settings, criteria)
        for note in plan.notes:
            progress.note(note)

        def remeasure(keys: Collection[Key]) -> list[Measured]:
            progress.doing(f"measuring {count(len(keys), 'suspect')} again in fresh processes")
            session.close()  # forks of one server would share the luck of its addresses
            return _measure(session, baseline, plan.only(set(keys)), progress)

        session.compile_ahead(plan, progress)
        with ExitStack() as stack:
            save = stack.enter_context(closing(ResultWriter(out, "gate"))).write if out else None
            first = _measure(session, baseline, plan, progress, save)
        before = baseline.results({row.key: row for row, _ in first if row})
        new = Results(sides.new_label, [row for _, row in first])
        comparison = confirm(before, new, remeasure, criteria, interleaved=baseline.interleaved)
    if not comparison.fails and (reason := exit_status(new.rows, plan.user_kernels).reason):
        raise UsageError(reason)
    return comparison


def _measure(
    session: Session, baseline: Baseline, plan: Plan, progress: Progress, save: Callable[[Row], None] | None = None
) -> list[Measured]:
    progress.begin(len(plan.jobs))
    done = []
    with session.open(plan, progress) as new, closing(baseline.measure(session, new, progress)) as pairs:
        for pair in pairs:
            done.append(pair)
            if save:
                save(pair[1])
            progress.advance()
    return done


def _make_plans(
    session: Session, sides: Sides, selection: Selection, settings: Settings, criteria: Criteria
) -> tuple[Plan, Baseline]:
    def plan_of(checkout: Checkout | None) -> Plan:
        try:
            return session.plan(selection, settings, checkout)
        except NothingToRun as nothing:
            if checkout and checkout.is_base:
                return Plan(selection, settings, [], [str(nothing)], checkout)
            raise UsageError(f"in {sides.new_label}, {nothing}") from None
        except UsageError as problem:
            raise _in_checkout(problem, checkout, selection) if checkout else problem from None

    base, new = sides
    if isinstance(base, Results):
        return (plan := plan_of(new)), SavedBaseline(base, plan, sides.new_label, criteria)
    with ThreadPoolExecutor() as threads:  # each side may build as it is imported
        base_plan = threads.submit(plan_of, base)
        try:
            plan = plan_of(new)
            if base.mirror:
                _require_code_in_the_repository(plan, base.mirror, has_builtin=bool(base.folder))
            return plan, RevisionBaseline(base_plan.result(), base.label)
        except BaseException:
            session.close()  # or the other thread would have to be waited for
            raise


def _in_checkout(problem: UsageError, checkout: Checkout, selection: Selection) -> UsageError:
    """Names the side, and its files as they are called in the repository."""
    words = str(problem)
    for copy in filter(None, [checkout.folder, checkout.mirror and checkout.mirror.copy]):
        words = words.replace(f"{copy}/", "")
    return UsageError(f"{'in' if selection.has_user_code else 'cannot load the tables of'} {checkout.label}: {words}")


def _require_code_in_the_repository(plan: Plan, mirror: Mirror, has_builtin: bool) -> None:
    """A kernel from elsewhere would be measured against itself, and could never fail."""
    implementations = list(dict.fromkeys(job.implementation for job in plan.jobs))
    users = [each for each in implementations if isinstance(each, UserKernel)]
    if any(each.source_file and mirror.holds(each.source_file) for each in users) or (has_builtin and not users):
        return
    first = (users or implementations)[0]
    what = first.entry_point.target if isinstance(first, NamedKernel) else f"{first.table.op} on {first.name}"
    raise UsageError(
        f"{what} is not loaded from this repository, so both sides would run the same code; "
        f"name a file there, or install its package with pip install -e"
    )
