"""Records the calls that a model makes of one function, and saves them as a table. This is `kbench.record`.

In: a function, and the calls made inside `with`. Out: a Python file with an `Op`, whose cases have the shapes, strides
and plain arguments of those calls, and none of their tensors' elements.

`targets.py` decides which function to watch, and `hooks.py` intercepts it. `calls.py` describes each call, with
`tensors.py` and `contents.py`. `table.py` writes the source, with `values.py`.
"""

import os
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ...model.errors import UsageError
from ...results.destination import check_path, write_text
from .calls import CallForm, CallStats, describe
from .contents import Contents
from .hooks import hooks_for
from .names import NotRecordable
from .table import is_unedited, table_source, with_checksum
from .targets import target_of

_MAX_DISTINCT_CALLS = 10_000  # bounds the memory if a scalar differs in every call; 100 times what is saved by default


class Recording:
    """The distinct calls of one function that were made inside `with`, which may be entered again."""

    def __init__(self, function: object) -> None:
        self._target = target_of(function)
        self._seen: dict[CallForm, CallStats] = {}
        self._left_out: Counter[str] = Counter()  # by the reason
        self._hooks: ExitStack | None = None
        self._thread = threading.local()
        self._lock = threading.Lock()

    def __enter__(self) -> "Recording":
        if self._hooks:
            raise UsageError(f"this recording of {self._target.title} is running already")
        with ExitStack() as hooks:
            for each in hooks_for(self._target.watched, self._on_call):
                hooks.enter_context(each)
            self._hooks = hooks.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        hooks, self._hooks = self._hooks, None
        if hooks:
            hooks.close()

    def __len__(self) -> int:
        return len(self._seen)

    def __repr__(self) -> str:
        return f"<recording of {self._target.title}: {self.total:,} calls, {len(self):,} distinct>"

    @property
    def total(self) -> int:
        """The number of recorded calls, including repeats. `len` counts the distinct ones."""
        return sum(each.count for each in self._seen.values())

    def save(self, file: str | os.PathLike[str], *, limit: int = 100) -> None:
        """Writes a table of the `limit` most frequent calls. Warns of calls that are left out.

        Raises `kbench.UsageError` if the file exists, unless it is a recorded table that has not been edited.
        """
        if not (isinstance(file, str | os.PathLike) and Path(file).suffix == ".py"):
            raise UsageError(f"a table is a Python file, such as cases.py, unlike {file!r}")
        if not (isinstance(limit, int) and limit > 0):
            raise UsageError(f"limit is a number of distinct calls, 1 or more, unlike {limit!r}")
        omissions = [
            f"{_calls_are(count)} left out, because {reason}" for reason, count in self._left_out.most_common()
        ]
        if not self._seen:
            problem = "; ".join(omissions) or "it was not called inside the with block, or only by compiled code"
            raise UsageError(f"no call of {self._target.title} was recorded: {problem}")
        ranked = sorted(self._seen.items(), key=lambda each: -each[1].count)
        if rare := sum(seen.count for _, seen in ranked[limit:]):
            omissions.append(f"{_calls_are(rare)} left out, because only the {limit:,} most frequent are saved")
        source, todos = table_source(self._target, dict(ranked[:limit]), omissions)
        path = check_path(os.fspath(file), "save", "an unedited table from kbench.record", is_unedited)
        write_text(path, with_checksum(source))
        for each in [*omissions, *todos]:
            warnings.warn(f"{file}: {each}", stacklevel=2)

    def _on_call(self, run: Callable[[], Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        """Makes an intercepted call and records it, unless it raises or is nested in one that is being recorded."""
        if getattr(self._thread, "in_call", False) or not self._target.takes(args):
            return run()
        self._thread.in_call = True
        try:
            described = self._describe(args, kwargs)  # first, since the call may write its arguments
            result = run()
        finally:
            self._thread.in_call = False
        with self._lock:
            self._count(described)
        return result

    def _describe(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[CallForm, list[Contents]] | str:
        """Describes a call, or returns the reason why it cannot be recorded. No error here may stop the model."""
        try:
            return describe(self._target, args, kwargs)
        except NotRecordable as reason:
            return str(reason)
        except Exception as error:
            return f"reading the arguments raised {type(error).__name__}"

    def _count(self, described: tuple[CallForm, list[Contents]] | str) -> None:
        """Adds one call to the counts, given its description or the reason why it is left out."""
        if isinstance(described, str):
            self._left_out[described] += 1
            return
        form, contents = described
        if form in self._seen:
            self._seen[form] = self._seen[form].with_call(contents)
        elif len(self._seen) < _MAX_DISTINCT_CALLS:
            self._seen[form] = CallStats(1, contents)
        else:
            self._left_out[f"a recording holds {_MAX_DISTINCT_CALLS:,} distinct calls at most"] += 1


def _calls_are(count: int) -> str:
    return "1 call is" if count == 1 else f"{count:,} calls are"
