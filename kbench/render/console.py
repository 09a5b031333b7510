"""Makes rich consoles and tables that print text literally, with no markup, emoji codes or highlighting."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

STATUS_STYLES = {"pass": "green", "fail": "bold red", "error": "bold red", "skip": "yellow"}


def make_console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def print_indented(console: Console, text: str, style: str = "", indent: int = 2) -> None:
    console.print(Padding(Text(text, style), (0, 0, 0, indent), expand=False))


def make_table(left: Iterable[str], right: Iterable[str] = ()) -> Table:
    """Returns a table with the headers of its text columns, which may wrap, and of its figures, which never do."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for header in left:
        table.add_column(header, overflow="fold")
    for header in right:
        table.add_column(header, justify="right", no_wrap=True)
    return table
