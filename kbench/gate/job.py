"""Runs the gate's passes, with progress on a console."""

from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from rich.console import Console

from ..compare.criteria import Criteria
from ..compare.verdicts import Comparison
from ..errors import UsageError
from ..render.progress import progress_bar
from ..results.reader import Results
from ..results.schema import Key, Row
from ..results.writer import ResultWriter
from ..runner.child import Tree
from ..runner.compilers import compile_ahead
from ..runner.plan import Plan, make_plan
from ..runner.plan_apart import plan_apart
from ..runner.run import Settings, require_a_verdict
from ..selection import Selection
from ..text import count
from .baselines import Baseline, RevisionBaseline, SavedBaseline
from .sources import Sources
from .verdict import settle


def run_gate(
    sources: Sources, selection: Selection, settings: Settings, criteria: Criteria, out: Path | None, log: Console
) -> Comparison:
    name = sources.new.label if sources.new else "the installed kernels"
    plan, baseline = _make_plans(sources, selection, name, criteria)
    for note in plan.notes:
        log.print(note, style="yellow", soft_wrap=True)

    def measure(part: Plan, save: Callable[[Row], None] | None = None) -> list[tuple[Row | None, Row]]:
        done: list[tuple[Row | None, Row]] = []
        with (
            progress_bar(log, part.size) as show,
            closing(baseline.measure(part, settings, lambda doing: show(len(done), doing))) as pairs,
        ):
            for pair in pairs:
                done.append(pair)
                if save:
                    save(pair[1])
        return done

    def remeasure(keys: Collection[Key]) -> list[tuple[Row | None, Row]]:
        log.print(f"Measuring {count(len(keys), 'suspect')} again in fresh processes", style="dim")
        return measure(plan.only(set(keys)))

    compile_ahead(plan, settings, lambda doing: None)
    log.print(f"Measuring {count(plan.size, 'case')} of {name}", style="dim")
    with ExitStack() as stack:
        first = measure(plan, stack.enter_context(closing(ResultWriter(out, "gate"))).write if out else None)
    base = baseline.results({row.key: row for row, _ in first if row})
    new = Results(name, [row for _, row in first])
    comparison = settle(base, new, remeasure, criteria, interleaved=baseline.interleaved)
    if not comparison.fails:
        require_a_verdict(new.rows, plan)
    return comparison


def _make_plans(sources: Sources, selection: Selection, name: str, criteria: Criteria) -> tuple[Plan, Baseline]:
    base, new = sources
    with ThreadPoolExecutor() as threads:
        planned = threads.submit(plan_apart, selection, base, is_base=True) if isinstance(base, Tree) else None
        plan = plan_apart(selection, new) if new else make_plan(selection)
    if not plan.batches:
        raise UsageError(f"in {name}, {plan.notes[0]}")
    if planned:
        _require_code_in_the_repository(plan, base)
        return plan, RevisionBaseline(planned.result())
    assert isinstance(base, Results)
    return plan, SavedBaseline(base, plan, name, criteria)


def _require_code_in_the_repository(plan: Plan, base: Results | Tree) -> None:
    """A kernel from elsewhere would be measured against itself, and could never fail."""
    if not (isinstance(base, Tree) and base.mirror):
        return
    mirror, own = base.mirror, [batch for batch in plan.batches if batch.backend.own]
    if not any(batch.source and mirror.holds(batch.source) for batch in own) and (own or not base.folder):
        first = (own or plan.batches)[0]
        what = first.backend.impl.target if first.backend.impl else f"{first.op} on {first.backend.name}"
        raise UsageError(
            f"{what} is not loaded from this repository, so both sides would run the same code; "
            f"name a file there, or install its package with pip install -e"
        )
