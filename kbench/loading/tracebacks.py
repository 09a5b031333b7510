"""Extracts from an exception what a user needs: its message, and the line of their own code that it came from."""

import os
import re
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import FrameType

from ..model.detail import located
from ..model.errors import UsageError
from ..model.outcome import Location
from ..model.sweeps import TableError
from ..model.text import one_line
from .compiler_messages import errors_in, matching_line, printed_log

_KBENCH_FOLDER = f"{Path(__file__).parents[1]}{os.sep}"
_LIBRARY_FOLDERS = tuple(
    f"{sysconfig.get_path(name)}{os.sep}" for name in ("stdlib", "platstdlib", "purelib", "platlib")
)
_TRITON_WRAPPER_ERRORS = ("InterpreterError", "CompilationError")  # raised from the error inside a kernel
_MAX_SOURCE_CHARACTERS = 120  # a whole line in most code styles
_MAX_MESSAGE_CHARACTERS = 500  # a few lines of a terminal, or three of a compiler's errors
_QUOTED_FRAMES = re.compile(r"Traceback \(most recent call last\):\n( .*\n)+")  # as of an error in a subprocess
_BUILD_ERROR = "Error building extension"  # starts torch's message


def root_cause(error: BaseException) -> BaseException:
    """Returns the exception that Triton has wrapped in one of its own, or else the exception itself."""
    while type(error).__name__ in _TRITON_WRAPPER_ERRORS and error.__cause__:
        error = error.__cause__
    return error


def message(error: BaseException) -> str:
    """Returns an exception's message, without the source listing or build log that a compiler's error comes with."""
    if isinstance(error, SyntaxError):
        return error.msg
    if str(error).startswith(_BUILD_ERROR) and (complaints := compiler_errors(error)):
        return complaints
    text = str(getattr(error, "error_message", None) or error)  # the rest of Triton's is a listing
    return _QUOTED_FRAMES.sub("", text)


def compiler_errors(error: BaseException) -> str:
    """Returns the first errors of a failed build, joined. Those in inline source name the user's own file and line."""
    caller = locate(error)
    lacks_log = str(error).startswith(_BUILD_ERROR) and "\n" not in str(error)
    return errors_in(printed_log() if lacks_log else str(error), caller.file if caller else "")


def locate(error: BaseException) -> Location | None:
    """Returns the line of the user's code that an exception came from, or None if none is involved."""
    frames = traceback.extract_tb(error.__traceback__)
    if (cause := root_cause(error)) is not error:
        frames += traceback.extract_tb(cause.__traceback__)
    if isinstance(error, TableError):
        return in_table(error.__cause__ or error, error.declared_at)
    if isinstance(error, SyntaxError) and error.filename:
        frames.append(traceback.FrameSummary(error.filename, error.lineno, "", line=error.text or ""))
    found = locate_in(frames)
    return (found and _in_triton_kernel(error, found.file)) or found


def _in_triton_kernel(error: BaseException | None, file: str) -> Location | None:
    """Returns the innermost line of `file` that Triton's compiler rejected. A traceback shows only the launch."""
    found = None
    while error and hasattr(error, "src") and hasattr(error, "node"):
        if line := matching_line(str(error.src).splitlines(), getattr(error.node, "lineno", 0), file):
            found = line_of((file, line))
        error = error.__cause__
    return found


def in_table(error: BaseException, declared_at: tuple[str, int]) -> Location | None:
    """Returns the line of the user's table that raised an exception, or else the line that declares the sweep."""
    frames = [each for each in traceback.extract_tb(error.__traceback__) if not is_library(each.filename)]
    return locate_in(frames) or line_of(declared_at)


def line_of(place: tuple[str, int]) -> Location | None:
    """Returns the `Location` of a (file, line number) pair, or None if it is not in the user's code."""
    return locate_in([traceback.FrameSummary(*place, "")]) if place[0] else None


def locate_in(frames: Iterable[traceback.FrameSummary]) -> Location | None:
    """Returns the innermost line of the user's code in a stack, or else the outermost of an installed package."""
    outside = [each for each in frames if not (is_kbench(each.filename) or each.filename.startswith("<"))]
    # A kernel that was installed lies among the libraries, and is the first of them to be called.
    installed = [each for each in outside if "site-packages" in each.filename][:1]
    own = [each for each in outside if not is_library(each.filename)] or installed
    return location(own[-1]) if own else None


def location(frame: traceback.FrameSummary) -> Location:
    """Returns a frame's file, line number and source. A path below the current directory is made relative."""
    name = os.path.relpath(frame.filename) if Path(frame.filename).is_relative_to(Path.cwd()) else frame.filename
    return Location(name, frame.lineno or 0, one_line(frame.line or "", _MAX_SOURCE_CHARACTERS))


def is_kbench(file: str) -> bool:
    return file.startswith(_KBENCH_FOLDER)


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def is_harness_module(name: str) -> bool:
    """Whether a module belongs to the harness, and not to a kernel, a table or a format's wrapper around one."""
    return name.startswith("kbench.") and not name.startswith(("kbench.kernels", "kbench.cases", "kbench.formats"))


def is_library(file: str) -> bool:
    """Whether a file belongs to the standard library or to an installed package."""
    return file.startswith(_LIBRARY_FOLDERS) or "site-packages" in file


def cannot_load(what: str, error: BaseException) -> UsageError:
    """Returns the UsageError for an exception in loading `what`, with its message and the user's line."""
    cause = root_cause(error)
    kind = "" if isinstance(cause, UsageError | TableError) else f"{type(cause).__name__}: "
    reason = one_line(message(cause), _MAX_MESSAGE_CHARACTERS)
    return UsageError(f"cannot load {what}: {kind}{reason}{located(locate(error))}")
