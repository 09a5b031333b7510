"""The lines of `kbench list` and `kbench env`, as a worker sends them to be printed."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class OperatorEntry(NamedTuple):
    name: str
    backends: Sequence[str]
    suite_sizes: Mapping[str, int]  # the number of cases in each suite


class CaseEntry(NamedTuple):
    op: str
    id: str
    layout: str
    suite: str  # the smallest that holds the case


class BackendEntry(NamedTuple):
    name: str
    summary: str
    missing: str | None  # why the backend cannot run here, or None if it can
