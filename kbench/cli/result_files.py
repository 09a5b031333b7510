"""`kbench report` and `kbench merge`, which read result files and run nothing."""

import importlib.util
from contextlib import closing
from typing import Annotated

import typer

from ..model.errors import UsageError
from ..model.text import count, one_line
from .options import AllRows


def report(
    files: Annotated[list[str], typer.Argument(metavar="FILE.csv...", help="Result files; several show a trend.")],
    html: Annotated[str | None, typer.Option(metavar="FILE", help="Write one offline page, with charts.")] = None,
    all_rows: AllRows = False,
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
    for run in runs:
        for warning in run.warnings:
            stderr.print(warning, style="yellow")


def merge(
    files: Annotated[list[str], typer.Argument(metavar="FILE.csv...", help="Result files, such as a run's shards.")],
    out: Annotated[str, typer.Option(metavar="FILE", help="The result file to write.")],
    allow_different_hardware: Annotated[
        bool, typer.Option("--allow-different-hardware", help="Accept one backend's times from several machines.")
    ] = False,
) -> None:
    """Join result files into one.

    Exit status: 0 all well; 1 it is written, but has gaps, duplicates that differ, or mixed hardware or code;
    2 a file cannot be read or written, or the shards together checked nothing.
    """
    from ..render.console import make_console
    from ..render.run.wording import saved_in
    from ..results.merge import merge
    from ..results.reader import load_results
    from ..results.writer import ResultWriter, check_destination

    destination = check_destination(out)
    results = [load_results(file, may_lack_rows=True) for file in files]
    rows, findings, nothing_checked = merge(results, allow_different_hardware)
    with closing(ResultWriter(destination, "merged", rows)) as writer:
        stdout, stderr = make_console(), make_console(stderr=True)
        for each in results:
            # The last warning of a file that is cut short says so, and the findings report that as a gap.
            warnings = each.warnings[:-1] if each.is_cut_short else each.warnings
            for warning in warnings:
                stderr.print(warning, style="yellow")
        for words, fails in findings:
            stdout.print(words, style="bold red" if fails else "yellow")
        summary = f"Merged {count(len(rows), 'row')} of {count(len(files), 'file')}"
        for line in saved_in(summary, writer.path, writer.backup):
            stdout.print(line, soft_wrap=True)
    if any(each.fails for each in findings):
        raise typer.Exit(1)
    if nothing_checked:
        raise UsageError(f"in all the shards together, {nothing_checked}")
