"""Prints the table of `kbench inspect`: each compiled kernel's registers, spills, shared memory and access widths."""

from collections import defaultdict
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from ..model.targets import Kernel, Widths
from ..results.kernels import parse_kernels
from ..results.schema import Row, by_kernel
from .console import make_table

HEADERS = ("regs", "spills", "shared", "loads", "stores")
LEGEND = "In bytes: spills, shared memory, and each pointer's widest load and store."

_MAX_UNFOLDED_ROWS = 30  # about one screen of a terminal


def print_kernels(console: Console, rows: Sequence[Row], every_row: bool) -> bool:
    """Prints a table of compiled kernels for each operator and backend. Returns whether any cases share a line."""
    groups = by_kernel([row for row in rows if row.kernels])
    folded = [_print_table(console, group, every_row) for group in groups.values()]
    if groups:
        hint = "\nCases that compile alike share a line." if any(folded) else ""
        console.print(LEGEND + hint, style="dim", end="\n\n")
    return any(folded)


def _print_table(console: Console, rows: Sequence[Row], every_row: bool) -> bool:
    first = rows[0]
    fold = not every_row and len(rows) > _MAX_UNFOLDED_ROWS
    console.print(Text.assemble((f"{first.op} on {first.backend}", "bold"), f": {first.target}"))
    table = make_table(["case", "kernel"], HEADERS)
    for label, kernel, registers, spills, *others in table_lines(rows, fold):
        table.add_row(label, kernel, registers, Text(spills, "" if spills == "0" else "red"), *others)
    console.print(table, "", sep="\n")
    return fold


def table_lines(rows: Sequence[Row], fold: bool) -> list[tuple[str, ...]]:
    """Returns the cells of each line. With `fold`, a kernel's launches with equal widths and spills share one line."""
    alike = defaultdict(list)
    for row in rows:
        for kernel in parse_kernels(row.kernels):
            widths = _format_widths(kernel.loads), _format_widths(kernel.stores)
            alike[("" if fold else row.case, kernel.name, kernel.spills, *widths)].append((row.case, kernel))
    found: list[tuple[str, ...]] = []
    for (_, name, spills, loads, stores), members in alike.items():
        label = min((case for case, _ in members), key=len)
        if len(members) > 1:
            label += f" +{len(members) - 1:,}"
        registers = _format_range([kernel.registers for _, kernel in members])
        shared = max(kernel.shared for _, kernel in members)
        found.append((label, name, registers, f"{spills:,}", f"{shared:,}", loads, stores))
    return sorted(found, key=lambda line: line[1]) if fold else found


def kernel_cells(kernel: Kernel) -> list[str]:
    """Returns a kernel's name, and its cells under `HEADERS`."""
    sizes = (f"{each:,}" for each in (kernel.registers, kernel.spills, kernel.shared))
    return [kernel.name, *sizes, _format_widths(kernel.loads), _format_widths(kernel.stores)]


def _format_widths(widths: Widths) -> str:
    return ",".join(map(str, sorted(set(widths.values()), reverse=True))) or "-"


def _format_range(figures: Sequence[int]) -> str:
    return "-".join(map(str, dict.fromkeys((min(figures), max(figures)))))
