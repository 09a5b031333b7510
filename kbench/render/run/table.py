"""A run in the terminal."""

from ...runs.session import Run
from ..console import make_console
from ..kernels import print_kernels
from ..problems import print_problems
from ..summary import print_summary
from ..timings import print_timings


def render(run: Run, every_row: bool) -> str:
    console = make_console()
    with console.capture() as captured:
        hidden = print_timings(console, run.rows, every_row) | print_kernels(console, run.rows, every_row)
        hidden |= print_problems(console, run.rows, every_row, run.scripts, run.hints)
        print_summary(console, run.rows, hidden)
    return captured.get()
