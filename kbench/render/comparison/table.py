"""Renders a comparison as tables for the terminal."""

from rich.console import Console
from rich.text import Text

from ...compare.verdicts import Comparison, Entry, Verdict
from ..console import make_console, make_table, print_indented
from . import wording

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


def render(comparison: Comparison, every_row: bool) -> str:
    console = make_console()
    with console.capture() as captured:  # rich answers a closed pipe with exit status 1, which means a regression
        _print(console, comparison, every_row)
    return captured.get()


def _print(console: Console, comparison: Comparison, every_row: bool) -> None:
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
