"""Renders a comparison as terminal tables, Markdown, JSON or JUnit XML."""

from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.text import Text

from ...compare.criteria import METRICS
from ...compare.verdicts import Change, Comparison, Entry, Verdict
from ..console import make_console, make_table, print_indented
from ..documents import JUnitResult, JUnitTest, json_document, junit_document, markdown_table, markdown_text
from ..documents import markdown_code as code
from ..figures import figure, percent
from . import wording

_SKIPPED_IN_JUNIT = (Verdict.INCONCLUSIVE, Verdict.MISSING)
_STYLES = {
    Verdict.BROKEN: "bold red",
    Verdict.REGRESSED: "bold red",
    Verdict.MISSING: "bold red",
    Verdict.INCONCLUSIVE: "yellow",
    Verdict.IMPROVED: "green",
    Verdict.FIXED: "green",
    Verdict.ADDED: "cyan",
    Verdict.SAME: "",
}


def as_table(comparison: Comparison, every_row: bool) -> str:
    console = make_console()
    with console.capture() as captured:  # rich answers a closed pipe with exit status 1, which means a regression
        _print_comparison(console, comparison, every_row)
    return captured.get()


def _print_comparison(console: Console, comparison: Comparison, every_row: bool) -> None:
    console.print(wording.subject(comparison), end="\n\n", style="bold", soft_wrap=True)
    name_backend = len({entry.backend for entry in comparison.entries}) > 1
    sections = list(wording.sections(comparison, every_row))
    for section in sections:
        console.print(section.title, style=_STYLES[section.verdict])
        _print_section(console, section, name_backend, every_row)
        console.print()

    if comparison.means:
        table = make_table(["geometric mean"], wording.MEAN_HEADERS)
        for mean in wording.shown_means(comparison, every_row):
            table.add_row(f"{mean.op} on {mean.backend}", *wording.mean_cells(mean))
        console.print(table, "", sep="\n")
    for line in wording.legend(sections, every_row):
        console.print(line, style="dim")
    for note in comparison.notes:
        console.print(note, style="yellow")
    if sensitivity := wording.sensitivity(comparison):
        console.print(sensitivity)
    counts = Text(", ").join(Text(phrase, _STYLES[verdict]) for verdict, phrase in wording.tally(comparison))
    outcome = Text(wording.outcome(comparison), "bold red" if comparison.exit_status else "bold green")
    console.print(Text.assemble(outcome, ": ", counts))


def _print_section(console: Console, section: wording.Section, name_backend: bool, every_row: bool) -> None:
    def label(entry: Entry) -> str:
        return f"{entry.op} {entry.backend} {entry.case}" if name_backend else f"{entry.op} {entry.case}"

    # Each header takes two lines, with its last word on the second.
    headers = [header.replace(" ", "\n") if " " in header else f"\n{header}" for header in wording.CHANGE_HEADERS]
    table = make_table(["\ncase"], headers)
    by_reason: dict[str, list[Entry]] = {}
    for entry in section.entries:
        if entry.reason or not entry.changes:
            by_reason.setdefault(entry.reason, []).append(entry)
        if not entry.is_about_time:
            continue
        for change in wording.shown_changes(entry, every_row):
            *times, size, interval = wording.change_cells(change)
            styled = Text(size, _STYLES[change.verdict])
            table.add_row(label(entry) + wording.metric_label(entry, change), *times, styled, interval)
    if table.rows:
        console.print(table)
    for reason, entries in by_reason.items():
        console.print("\n".join(f"  {label(entry)}" for entry in entries), soft_wrap=True)
        if reason:
            print_indented(console, reason, "dim", 4)


def as_markdown(comparison: Comparison, every_row: bool) -> str:
    return "\n\n".join(_markdown_blocks(comparison, every_row)) + "\n"


def _markdown_blocks(comparison: Comparison, every_row: bool) -> Iterator[str]:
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


def as_json(comparison: Comparison, every_row: bool) -> str:
    """Renders every case of a comparison as JSON. Scripts read it, so add keys and never redefine one."""
    head = {
        "baseline": comparison.base,
        "new": comparison.new,
        "threshold": comparison.threshold,
        "passed": not comparison.exit_status,
        "counts": {verdict.value: number for verdict, number in comparison.counts.items()},
        "sensitivity": comparison.sensitivity and comparison.sensitivity._asdict(),
        "notes": comparison.notes,
        "means": [mean._asdict() for mean in comparison.means],
    }
    return json_document(head, "cases", list(map(_json_case, comparison.entries)))


def _json_case(entry: Entry) -> dict[str, Any]:
    return {
        "op": entry.op,
        "case": entry.case,
        "backend": entry.backend,
        "verdict": entry.verdict.value,
        "fails": entry.fails,
        "undecided": entry.is_undecided,
        "reason": entry.reason,
        **{metric.name: None for metric in METRICS},
        **{change.metric: _json_change(change) for change in entry.changes},
    }


def _json_change(change: Change) -> dict[str, Any]:
    return {
        "verdict": change.verdict.value,
        "base_us": change.base_us,
        "new_us": change.new_us,
        "raw_change": change.raw_change,
        "change": change.change,
        "interval": change.interval,
        "basis": change.basis.value,
        "with_group": change.with_group,
        "repeats": change.repeats,
    }


def as_junit(comparison: Comparison, every_row: bool) -> str:
    """Renders a comparison as JUnit XML, with a suite for each operator and backend and a test for each case."""
    notes = [wording.subject(comparison), *comparison.notes, wording.sensitivity(comparison)]
    return junit_document(list(map(_junit_test, comparison.entries)), list(filter(None, notes)))


def _junit_test(entry: Entry) -> JUnitTest:
    suite, verdict = f"{entry.op}.{entry.backend}", entry.verdict.value
    if not (entry.fails or entry.verdict in _SKIPPED_IN_JUNIT):
        return JUnitTest(suite, entry.case)
    cause = entry.reason or "; ".join(map(_describe_change, wording.shown_changes(entry, every_row=False)))
    result: JUnitResult = "skipped"
    if entry.fails:
        result = "failure"
    elif entry.is_undecided:
        result = "error"
    return JUnitTest(suite, entry.case, result, verdict, f"{verdict}: {cause}")


def _describe_change(change: Change) -> str:
    interval = f" ({wording.interval(change)})" if change.interval else ""
    times = f"{figure(change.base_us)} to {figure(change.new_us)} µs"
    return f"{change.metric} {times}, {percent(change.change)}{interval}"


RENDERERS = {"table": as_table, "markdown": as_markdown, "json": as_json, "junit": as_junit}
