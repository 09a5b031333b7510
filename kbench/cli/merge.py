"""`kbench merge`."""

from contextlib import closing
from typing import Annotated

import typer

from ..model.errors import UsageError
from ..model.text import count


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
        stdout = make_console()
        for each in results:
            for warning in each.warnings[: len(each.warnings) - each.is_cut_short]:  # that is among the findings
                make_console(stderr=True).print(warning, style="yellow")
        for words, fails in findings:
            stdout.print(words, style="bold red" if fails else "yellow")
        for line in saved_in(
            f"Merged {count(len(rows), 'row')} of {count(len(files), 'file')}", writer.path, writer.backup
        ):
            stdout.print(line, soft_wrap=True)
    fails = any(each.fails for each in findings)
    if nothing_checked and not fails:
        raise UsageError(f"in all the shards together, {nothing_checked}")
    raise typer.Exit(int(fails))
