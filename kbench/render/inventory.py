"""Prints the listings of `kbench list` and `kbench env`."""

from collections.abc import Mapping, Sequence

from rich.console import Console
from rich.text import Text

from ..model.inventory import BackendEntry, CaseEntry, OperatorEntry
from ..model.text import count, one_line
from .console import make_table


def print_operators(console: Console, operators: Sequence[OperatorEntry]) -> None:
    table = make_table(["operator", "backends"], [f"{suite}\ncases" for suite in operators[0].suite_sizes])
    for each in operators:
        table.add_row(each.name, ", ".join(each.backends), *(f"{size:,}" for size in each.suite_sizes.values()))
    console.print(table, "", sep="\n")


def print_backends(console: Console, backends: Sequence[BackendEntry]) -> None:
    table = make_table(["backend", "what runs", "here"])
    table.columns[0].no_wrap = True
    for each in backends:
        state = Text(one_line(each.missing), "yellow") if each.missing else Text("ready", "green")
        table.add_row(each.name, each.summary, state)
    console.print(table)


def print_cases(console: Console, cases: Sequence[CaseEntry]) -> None:
    """Prints one unwrapped line for each case, so that an id can be copied or piped."""
    lines = [CaseEntry("op", "case", "layout", "suite"), *cases]
    op_width = max(len(line.op) for line in lines)
    layout_width = max(len(line.layout) for line in lines)
    for line in lines:
        text = f"{line.op:{op_width}}  {line.suite:7}  {line.layout:{layout_width}}  {line.id}"
        console.print(text, style="bold" if line is lines[0] else None, soft_wrap=True)
    console.print(f"\n{count(len(cases), 'case')}")


def print_facts(console: Console, facts: Mapping[str, str]) -> None:
    table = make_table(["", ""])
    table.show_header = False
    for name, value in facts.items():
        table.add_row(Text(name, "bold"), one_line(value))
    console.print(table, "", sep="\n")
