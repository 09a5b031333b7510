"""The first process of `kbench sanitize`: runs a program as `python` would, under the sanitizer."""

import runpy
import sys
import traceback
from contextlib import suppress
from pathlib import Path

from ...loading import tracebacks
from ...model.sanitized import Command
from ...model.text import one_line
from .watch import watch


def run(command: Command) -> None:
    """Runs a script or a module as `__main__`, and saves the sanitizer's report of it."""
    reporter = watch()
    sys.argv = [command.name, *command.arguments]
    sys.path.insert(0, str(Path.cwd() if command.is_module else Path(command.name).resolve().parent))
    try:
        if command.is_module:
            runpy.run_module(command.name, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(command.name, run_name="__main__")
    except SystemExit as exit_:
        if exit_.code and isinstance(exit_.code, int):
            reporter.failure = f"it exited with status {exit_.code}"
        elif exit_.code:
            reporter.failure = f"it exited with: {one_line(str(exit_.code), 300)}"
    except KeyboardInterrupt:
        reporter.failure = "it was interrupted"
    except Exception as error:
        if reporter.note_exception(error):
            _print_traceback(error)
    reporter.save()


def _print_traceback(error: Exception) -> None:
    """Prints an exception with only the frames of the user's program."""
    frames = traceback.extract_tb(error.__traceback__)
    if own := [each for each in frames if not (tracebacks.is_kbench(each.filename) or "runpy" in each.filename)]:
        print("Traceback (most recent call last):\n", *traceback.format_list(own), sep="", end="", file=sys.stderr)
        print(*traceback.format_exception_only(error), sep="", end="", file=sys.stderr)


if __name__ == "__main__":
    del sys.path[0]  # which `python -m` added
    with suppress(KeyboardInterrupt):
        run(Command(sys.argv[2], sys.argv[1] == "-m", sys.argv[3:]))
