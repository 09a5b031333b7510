"""Renders a comparison as GitHub's Markdown."""

from collections.abc import Iterator

from ...compare.verdicts import Comparison, Entry
from ..documents import markdown_code as code
from ..documents import markdown_table, markdown_text
from . import wording


def render(comparison: Comparison, every_row: bool) -> str:
    return "\n\n".join(_blocks(comparison, every_row)) + "\n"


def _blocks(comparison: Comparison, every_row: bool) -> Iterator[str]:
    yield f"## kbench: {wording.outcome(comparison)}"
    counts = ", ".join(phrase for _, phrase in wording.tally(comparison))
    yield f"**{counts}.** {markdown_text(wording.subject(comparison))}."
    if sensitivity := wording.sensitivity(comparison):
        yield sensitivity
    if comparison.notes:
        yield "\n".join(f"- {markdown_text(note)}" for note in comparison.notes)

    sections = list(wording.sections(comparison, every_row))
    for section in sections:
        yield f"### {section.title}"
        timed = [
            [
                *_key_cells(entry, wording.metric_label(entry, change)),
                *map(_escape_figure, wording.change_cells(change)),
            ]
            for entry in section.entries
            if entry.is_about_time
            for change in wording.shown_changes(entry, every_row)
        ]
        if timed:
            yield markdown_table(["op", "case", "backend"], wording.CHANGE_HEADERS, timed)
        explained = (entry for entry in section.entries if entry.reason or not entry.changes)
        if others := [[*_key_cells(entry), code(entry.reason)] for entry in explained]:
            yield markdown_table(["op", "case", "backend", "detail"], [], others)
    yield from map(markdown_text, wording.legend(sections, every_row))

    if means := wording.shown_means(comparison, every_row):
        yield "### Geometric means"
        rows = [[code(mean.op), code(mean.backend), *wording.mean_cells(mean)] for mean in means]
        yield markdown_table(["op", "backend"], wording.MEAN_HEADERS, rows)


def _key_cells(entry: Entry, suffix: str = "") -> list[str]:
    return [code(entry.op), code(entry.case) + suffix, code(entry.backend)]


def _escape_figure(text: str) -> str:
    return text.replace("*", "\\*")
