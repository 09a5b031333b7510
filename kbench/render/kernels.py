"""The table of an inspection."""

from collections import defaultdict
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from ..results.kernels import Widths, parse_kernels
from ..results.schema import Row, by_kernel
from .console import make_table

HEADERS = ("regs", "spills", "shared", "loads", "stores")

_EACH_CASE_UP_TO = 30
LEGEND = "In bytes: spills, shared memory, and each pointer's widest load and store."


def print_kernels(console: Console, rows: Sequence[Row], every_row: bool) -> bool:
    """Returns whether cases share a line."""
    groups = by_kernel([row for row in rows if row.kernels])
    folded = [_print_table(console, group, every_row) for group in groups.values()]
    if groups:
        hint = "\nCases that compile alike share a line." * any(folded)
        console.print(LEGEND + hint, style="dim", end="\n\n")
    return any(folded)


def _print_table(console: Console, rows: Sequence[Row], every_row: bool) -> bool:
    first, fold = rows[0], not every_row and len(rows) > _EACH_CASE_UP_TO
    console.print(Text.assemble((f"{first.op} on {first.backend}", "bold"), f": {first.target}"))
    table = make_table(["case", "kernel"], HEADERS)
    for label, kernel, registers, spills, *others in lines(rows, fold):
        table.add_row(label, kernel, registers, Text(spills, "" if spills == "0" else "red"), *others)
    console.print(table, "", sep="\n")
    return fold


def lines(rows: Sequence[Row], fold: bool) -> list[tuple[str, ...]]:
    """Folded, the launches of one kernel with the same widths and spills share a line."""
    alike = defaultdict(list)
    for row in rows:
        for kernel in parse_kernels(row.kernels):
            widths = _widths(kernel.loads), _widths(kernel.stores)
            alike[("" if fold else row.case, kernel.name, kernel.spills, *widths)].append((row.case, kernel))
    found: list[tuple[str, ...]] = []
    for (_, name, spills, loads, stores), members in alike.items():
        label = min((case for case, _ in members), key=len) + f" +{len(members) - 1:,}" * (len(members) > 1)
        registers = _span([kernel.registers for _, kernel in members])
        shared = max(kernel.shared for _, kernel in members)
        found.append((label, name, registers, f"{spills:,}", f"{shared:,}", loads, stores))
    return sorted(found, key=lambda line: line[1]) if fold else found


def _widths(widths: Widths) -> str:
    return ",".join(map(str, sorted(set(widths.values()), reverse=True))) or "-"


def _span(figures: Sequence[int]) -> str:
    return "-".join(map(str, dict.fromkeys((min(figures), max(figures)))))
