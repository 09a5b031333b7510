"""A comparison as GitHub's Markdown. Users' text is in code spans or escaped, so that none of it is markup."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from ...compare.verdicts import Comparison, Entry
from ...results.schema import DETAIL_LIMIT
from ...text import one_line
from . import wording

_MARKUP = re.compile(r"[\\`*_\[\]<>|~$&#!@^]|:(?=\S)|(?<=www)\.|^[-+=]|(?<=^\d)[.)]", re.IGNORECASE)


def write(comparison: Comparison, stream: TextIO, every_row: bool) -> None:
    stream.write("\n\n".join(_blocks(comparison, every_row)) + "\n")


def _blocks(comparison: Comparison, every_row: bool) -> Iterator[str]:
    yield f"## kbench: {wording.outcome(comparison)}"
    counts = ", ".join(phrase for _, phrase in wording.tally(comparison))
    yield f"**{counts}.** {_escape(wording.subject(comparison))}."
    if comparison.notes:
        yield "\n".join(f"- {_escape(note)}" for note in comparison.notes)

    sections = list(wording.sections(comparison, every_row))
    for section in sections:
        yield f"### {section.title}"
        timed = [
            [*_key_cells(entry, wording.metric_label(change)), *map(_escape_figure, wording.change_cells(change))]
            for entry in section.entries
            if entry.changes
            for change in wording.shown_changes(entry, every_row)
        ]
        if timed:
            yield _table(["op", "case", "backend"], wording.CHANGE_HEADERS, timed)
        if others := [[*_key_cells(entry), _code(entry.reason)] for entry in section.entries if not entry.changes]:
            yield _table(["op", "case", "backend", "detail"], [], others)
    yield from map(_escape, wording.legend(sections, every_row))

    if means := wording.shown_means(comparison, every_row):
        yield "### Geometric means"
        rows = [[_code(mean.op), _code(mean.backend), *wording.mean_cells(mean)] for mean in means]
        yield _table(["op", "backend"], wording.MEAN_HEADERS, rows)


def _key_cells(entry: Entry, suffix: str = "") -> list[str]:
    return [_code(entry.op), _code(entry.case) + suffix, _code(entry.backend)]


def _table(left: Sequence[str], right: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---"] * len(left) + ["---:"] * len(right)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [[*left, *right], rule, *rows])


def _code(text: str) -> str:
    """For a cell of a table."""
    if not text:
        return ""
    text = one_line(text, 2 * DETAIL_LIMIT).replace("|", "\\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text)


def _escape_figure(text: str) -> str:
    return text.replace("*", "\\*")
