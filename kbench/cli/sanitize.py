"""`kbench sanitize`."""

from typing import Annotated

import typer

from ..model.errors import UsageError, unknown
from ..model.sanitized import Command
from ..system.signals import termination_interrupts

_FORMATS = ("table", "json")


def sanitize(
    words: Annotated[list[str] | None, typer.Argument(metavar="SCRIPT.py [ARGS]... | -m MODULE [ARGS]...")] = None,
    format_: Annotated[str, typer.Option("--format", metavar="F", help="table or json.")] = "table",
    is_module: Annotated[bool, typer.Option("-m", help="Run a module, as in -m pytest tests/.")] = False,
) -> None:
    """Find the GPU faults of a program's Triton kernels, with no GPU.

    Runs it unchanged, with `cuda` tensors on the CPU, and reports stray accesses, races and faults of autotuning.
    Exit status: 0 all well, 1 a finding, 2 the program failed or launched no kernel.
    """
    if format_.lower() not in _FORMATS:
        raise unknown("format", format_, _FORMATS)
    if not words:
        raise UsageError("name a program, as in: kbench sanitize train.py, or: kbench sanitize -m pytest")

    from ..emulate.sanitize import run_program as sanitizer
    from ..render.sanitized import print_json, print_table

    as_json = format_.lower() == "json"
    with termination_interrupts():
        found = sanitizer.sanitize(Command(words[0], is_module, words[1:]), keeps_stdout_clear=as_json)
    if as_json:
        print_json(found)
    else:
        print_table(found)
    raise typer.Exit(found.exit_status)
