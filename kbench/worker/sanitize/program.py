"""The process of `kbench sanitize`: runs a program as `python` would, with the GPU standing on the CPU."""

import os
import pickle
import runpy
import sys
import traceback
import warnings
from contextlib import suppress
from pathlib import Path

from ...model.detail import located
from ...model.sanitized import Command, Sanitized
from ...model.stops import Skipped
from ...model.text import one_line
from ...sources import tracebacks
from ..fake_gpu.limits import lacks_a_gpu
from ..interpreter.log import begin, log
from . import install_with_card


def run(command: Command, report: Path) -> None:
    """`report` is kept up to date with the faults, in case the program dies."""
    install_with_card()
    from .. import autotuners
    from ..fake_gpu import whole_program
    from . import launches
    from .tuning import EveryConfiguration

    def save(failure: str = "") -> None:
        if os.getpid() == process:  # and not one that the program forked
            found = log.faults, log.harmless, log.launches, log.partly_checked, list(log.refusals.values())
            report.with_suffix(".new").write_bytes(pickle.dumps(Sanitized(*found, log.block_pointers, failure)))
            report.with_suffix(".new").replace(report)

    process = os.getpid()
    begin(stops_at_fault=False)
    launches.listeners.append(save)
    autotuners.steer(EveryConfiguration())
    whole_program.install()
    warnings.filterwarnings("ignore", ".*CUDA is not available")
    save(_failure_of(command))


def _failure_of(command: Command) -> str:
    sys.argv = [command.name, *command.arguments]
    sys.path.insert(0, str(Path.cwd() if command.is_module else Path(command.name).resolve().parent))
    try:
        if command.is_module:
            runpy.run_module(command.name, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(command.name, run_name="__main__")
    except SystemExit as exit_:
        said = f"with status {exit_.code}" if isinstance(exit_.code, int) else f"with: {one_line(str(exit_.code), 300)}"
        return f"it exited {said}" if exit_.code else ""
    except KeyboardInterrupt:
        return "it was interrupted"
    except Skipped:  # the log has the reason
        pass
    except Exception as error:
        if skip := lacks_a_gpu(error):
            log.refusals[""] = skip.message + located(skip.location)
            return ""
        _print_traceback(error)
        return f"{type(error).__name__}: {one_line(tracebacks.message(error), 300)}{located(tracebacks.locate(error))}"
    return ""


def _print_traceback(error: Exception) -> None:
    """Only the program's own part."""
    frames = traceback.extract_tb(error.__traceback__)
    if own := [each for each in frames if not (tracebacks.is_kbench(each.filename) or "runpy" in each.filename)]:
        print("Traceback (most recent call last):\n", *traceback.format_list(own), sep="", end="", file=sys.stderr)
        print(*traceback.format_exception_only(error), sep="", end="", file=sys.stderr)


if __name__ == "__main__":
    del sys.path[0]  # which `python -m` added
    with suppress(KeyboardInterrupt):
        run(Command(sys.argv[3], sys.argv[2] == "-m", sys.argv[4:]), Path(sys.argv[1]))
