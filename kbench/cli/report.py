"""`kbench report`."""

import importlib.util
from typing import Annotated

import typer

from ..model.errors import UsageError
from ..model.text import one_line
from . import options


def report(
    files: Annotated[list[str], typer.Argument(metavar="FILE.csv...", help="Result files; several show a trend.")],
    html: Annotated[str | None, typer.Option(metavar="FILE", help="Write one offline page, with charts.")] = None,
    all_rows: options.AllRows = False,
) -> None:
    """Show saved runs in the terminal, or as a page.

    Exit status: 0 whatever the files hold, 2 if one cannot be read.
    """
    from ..render.console import make_console
    from ..render.report.terminal import print_history
    from ..results.destination import check_page_destination, write_text
    from ..results.history import histories
    from ..results.reader import load_results

    destination = None if html is None else check_page_destination(html)
    if destination and not importlib.util.find_spec("matplotlib"):
        raise UsageError("--html needs matplotlib, which is kbench's extra `html`: pip install matplotlib")
    runs = [load_results(file) for file in dict.fromkeys(files)]
    stdout, stderr = make_console(), make_console(stderr=True)
    if destination:
        from ..render.report.page import render_page

        write_text(destination, render_page(histories(runs)))
        stdout.print(f"Wrote {one_line(str(destination))}", soft_wrap=True)
    else:
        for number, history in enumerate(histories(runs)):
            if number:
                stdout.print()
            print_history(stdout, history, all_rows)
    for warning in (warning for run in runs for warning in run.warnings):
        stderr.print(warning, style="yellow")
