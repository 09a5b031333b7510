"""Makes a process run the user's files as they are on disk, and leave no bytecode beside them."""

import os
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from importlib.util import cache_from_source
from typing import Any

from .tracebacks import is_kbench, is_library


def distrust_bytecode() -> None:
    """Makes Python ignore the cached bytecode of a user's file unless it was written after the file's last change.

    Python's own check goes by the file's size and whole seconds, so it would miss a quick edit of `+` to `-`.
    """
    path_stats = SourceFileLoader.path_stats

    def checked_stats(loader: SourceFileLoader, path: str) -> Mapping[str, Any]:
        # After an OSError here, such as that there is no bytecode, the loader neither reads nor writes any.
        is_users = not (is_library(path) or is_kbench(path))
        if is_users and os.stat(path).st_ctime_ns >= os.stat(cache_from_source(path)).st_mtime_ns:  # noqa: PTH116
            raise OSError("the bytecode is older than its source")
        return path_stats(loader, path)

    SourceFileLoader.path_stats = checked_stats  # type: ignore[method-assign, assignment]
