"""An exception as its user needs it: what it says, and the line of their code that it came from."""

import os
import re
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path

from ..model.detail import located
from ..model.errors import UsageError
from ..model.outcome import Location
from ..model.sweeps import TableError
from ..model.text import one_line

_KBENCH = f"{Path(__file__).parents[1]}{os.sep}"
_LIBRARIES = tuple(f"{sysconfig.get_path(name)}{os.sep}" for name in ("stdlib", "platstdlib", "purelib", "platlib"))
_WRAPPERS = ("InterpreterError", "CompilationError")  # Triton's, around the error inside a kernel


def root_cause(error: BaseException) -> BaseException:
    while type(error).__name__ in _WRAPPERS and error.__cause__:
        error = error.__cause__
    return error


def message(error: BaseException) -> str:
    if isinstance(error, SyntaxError):
        return error.msg
    if str(error).startswith("Error building extension") and (complaints := compiler_errors(error)):
        return complaints
    return str(getattr(error, "error_message", None) or error)  # the rest of Triton's is a listing


def compiler_errors(error: BaseException) -> str:
    """Out of the log of a build, without the folders of its files."""
    return " ".join(re.sub(r"^\S*/", "", line) for line in str(error).splitlines() if re.search(r"error( #.*)?:", line))


def locate(error: BaseException) -> Location | None:
    """None if no line of the user's is involved."""
    frames = traceback.extract_tb(error.__traceback__)
    if (cause := root_cause(error)) is not error:
        frames += traceback.extract_tb(cause.__traceback__)
    if isinstance(error, TableError):
        return in_table(error.__cause__ or error, error.declared_at)
    if isinstance(error, SyntaxError) and error.filename:
        frames.append(traceback.FrameSummary(error.filename, error.lineno, "", line=error.text or ""))
    return locate_in(frames)


def in_table(error: BaseException, declared_at: tuple[str, int]) -> Location | None:
    """The line of the user's that raised, or else that of the sweep."""
    frames = [each for each in traceback.extract_tb(error.__traceback__) if not is_library(each.filename)]
    return locate_in(frames) or line_of(declared_at)


def line_of(place: tuple[str, int]) -> Location | None:
    return locate_in([traceback.FrameSummary(*place, "")]) if place[0] else None


def locate_in(frames: Iterable[traceback.FrameSummary]) -> Location | None:
    outside = [each for each in frames if not (is_kbench(each.filename) or each.filename.startswith("<"))]
    # A kernel that was installed lies among the libraries, and is the first of them to be called.
    installed = [each for each in outside if "site-packages" in each.filename][:1]
    own = [each for each in outside if not is_library(each.filename)] or installed
    return location(own[-1]) if own else None


def location(frame: traceback.FrameSummary) -> Location:
    name = os.path.relpath(frame.filename) if Path(frame.filename).is_relative_to(Path.cwd()) else frame.filename
    return Location(name, frame.lineno or 0, one_line(frame.line or "", 120))


def is_kbench(file: str) -> bool:
    return file.startswith(_KBENCH)


def is_harness_module(name: str) -> bool:
    """Whether a module belongs to the harness, and not to a kernel, a table or a format's wrapper around one."""
    return name.startswith("kbench.") and not name.startswith(("kbench.kernels", "kbench.cases", "kbench.formats"))


def is_library(file: str) -> bool:
    return file.startswith(_LIBRARIES) or "site-packages" in file


def cannot_load(what: str, error: BaseException) -> UsageError:
    cause = root_cause(error)
    kind = "" if isinstance(cause, UsageError | TableError) else f"{type(cause).__name__}: "
    return UsageError(f"cannot load {what}: {kind}{one_line(message(cause), 300)}{located(locate(error))}")
