"""Gives commands their options: those that model/options.py declares, and those that only the command line has."""

import functools
import inspect
from collections.abc import Callable
from types import GenericAlias
from typing import Annotated, Any

import typer

from ..model.options import Option, options_taken_by

Format = Annotated[str, typer.Option("--format", metavar="NAME", help="table, markdown, json or junit.")]
AllRows = Annotated[bool, typer.Option("--all-rows", help="Show every case.")]
Threshold = Annotated[str, typer.Option("--threshold", metavar="N%", help="The least change that counts.")]
AllowHardware = Annotated[
    bool, typer.Option("--allow-different-hardware", help="Compare runs from different devices or thread counts.")
]
AllowMissing = Annotated[bool, typer.Option("--allow-missing", help="Do not fail on cases that are gone or skipped.")]


def with_run_options(command: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Decorates a typer command so that it takes every option that model/options.py declares for `command`.

    The function gets their values as one `Options`, in its first parameter. Its other parameters stay typer's.
    """
    declared = options_taken_by(command)

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(function)
        def call(**arguments: Any) -> None:
            from ..runs.options import Options

            options = Options(**{each.keyword: arguments.pop(each.keyword) for each in declared})
            function(options, **arguments)

        # typer reads a command's options from its signature. Required ones come first in the help.
        _, *own = inspect.signature(function).parameters.values()
        required = [each for each in own if each.default is each.empty]
        optional = [each for each in own if each.default is not each.empty]
        signature = inspect.Signature([*required, *map(_typer_parameter, declared), *optional])
        call.__signature__ = signature  # type: ignore[attr-defined]
        call.__annotations__ = {name: each.annotation for name, each in signature.parameters.items()}
        return call

    return decorate


def _typer_parameter(option: Option) -> inspect.Parameter:
    """Returns the function parameter from which typer makes an option's flag and its help."""
    if option.is_positional:
        default = typer.Argument(option.default, metavar=option.metavar, help=option.help)
    else:
        default = typer.Option(option.default, option.flag, metavar=option.metavar or None, help=option.help)
    annotation = GenericAlias(list, option.type.cli_type) if option.type.repeats else option.type.cli_type
    return inspect.Parameter(
        option.keyword, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=annotation
    )
