"""A run as GitHub's Markdown."""

from collections.abc import Iterator, Sequence

from ...model.text import count
from ...results.groups import BROKEN, MOST_SHOWN, group_problems
from ...results.schema import Row, by_kernel
from ...results.status import ExitStatus
from ...runs.session import Run
from .. import timings
from ..documents import markdown_code as code
from ..documents import markdown_table, markdown_text
from ..repeat import repeat_command
from ..solutions import scores
from ..summary import ALL_ROWS_ADVICE, mean_speedups, tally, worst_margin
from .wording import shortfall

_HEADLINES = {
    ExitStatus.PASSED: "PASS",
    ExitStatus.FAILED: "FAIL",
    ExitStatus.NOT_JUDGED: "NOT JUDGED",
    ExitStatus.INTERRUPTED: "INTERRUPTED",
}


def render(run: Run, every_row: bool) -> str:
    return "\n\n".join(_blocks(run, every_row)) + "\n"


def _blocks(run: Run, every_row: bool) -> Iterator[str]:
    yield f"## kbench: {_HEADLINES[run.ending.status]}"
    yield f"**{', '.join(tally(run.rows).values()) or 'No rows'}.**"
    if notes := [*filter(None, [shortfall(run)]), *run.plan.notes]:
        yield "\n".join(f"- {markdown_text(note)}" for note in notes)
    for name, lines in scores(run.rows):
        yield f"{code(name)}: {markdown_text('. '.join(lines))}."
    totals = [
        [
            code(op),
            code(backend),
            ", ".join(tally(rows).values()),
            mean_speedups(rows) or "-",
            worst_margin(rows) or "-",
        ]
        for (op, backend), rows in by_kernel(run.rows).items()
    ]
    yield markdown_table(["op", "backend", "rows", "speedup over torch"], ["worst margin"], totals)

    hidden = False
    for title, statuses in (("Failures and errors", BROKEN), ("Skips", ("skip",))):
        if groups := group_problems(run.rows, statuses, every_row):
            hidden |= not every_row and len(groups) > MOST_SHOWN
            cells = (
                _problem_cells(rows, run.hints.get(rows[0].key, ""))
                for rows, _ in (groups if every_row else groups[:MOST_SHOWN])
            )
            yield f"### {title}"
            yield markdown_table(["op", "backend", "case", "cause", "detail"], [], cells)

    tables = timings.timing_tables(run.rows, every_row)
    for table in tables:
        yield f"### {markdown_text(table.title)}"
        cells = ([code(str(label)), *map(str, figures)] for label, *figures in table.lines)
        yield markdown_table(["case"], [" ".join(header.split()) for header in table.headers], cells)
    yield from map(markdown_text, timings.legend(tables))
    if hidden or any(table.hides_rows for table in tables):
        yield markdown_text(ALL_ROWS_ADVICE)


def _problem_cells(rows: Sequence[Row], hint: str) -> list[str]:
    first, *others = rows
    case = code(first.case) + (f" and {count(len(others), 'other')}" if others else "")
    detail = [code(first.detail)]
    detail += [markdown_text(f"It fails only when {hint}.")] if hint else []
    detail += [f"To repeat it: {code(repeat_command(first))}"] if first.is_broken else []
    return [code(first.op), code(first.backend), case, code(first.cause), " ".join(detail)]
