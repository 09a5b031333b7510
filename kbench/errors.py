"""Errors that are the user's to fix."""

import difflib
from collections.abc import Iterable, Mapping


class UsageError(Exception):
    """Bad usage or unreadable input: one line, no traceback, exit status 2."""


def unknown(kind: str, given: str, choices: Iterable[str], aliases: Mapping[str, str] | None = None) -> UsageError:
    names = {name: name for name in choices}
    listed = ", ".join(names)
    nearest = difflib.get_close_matches(given.lower(), [*names, *(aliases or {})], n=1)
    hint = f"did you mean {({**names, **(aliases or {})})[nearest[0]]}?" if nearest else f"choose from {listed}"
    return UsageError(f"unknown {kind} {given[:40]!r}; {hint}")
