"""The services that a long check gets from the process around it: a cache, and a way to show progress."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

T = TypeVar("T")

LEDGER = "ledger"  # the file in a `CacheFolder` that counts the bytes of the others


class CacheFolder(NamedTuple):
    """The folder in which a session's workers keep what `Workspace.remember` computes."""

    path: Path
    limit_bytes: int
    salt: str = ""  # part of every key, so only runs with the same one share entries


class Workspace:
    """The cache and the progress display of one draw of one case. This base class keeps nothing and shows nothing."""

    def remember(self, key: str, compute: Callable[[], T]) -> T:
        """Returns `compute()`, or what it gave when an earlier kernel was checked on the same inputs.

        The value must not depend on the kernel. It is made of tensors and other objects that can be pickled.
        """
        return compute()

    def report(self, activity: str) -> None:
        """Says what the check is doing now, as in "piece 3 of 8: simulating rounding"."""
