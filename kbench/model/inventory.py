"""What `kbench list` shows."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class OperatorEntry(NamedTuple):
    name: str
    backends: Sequence[str]
    suite_sizes: Mapping[str, int]


class CaseEntry(NamedTuple):
    op: str
    id: str
    layout: str
    suite: str


class BackendEntry(NamedTuple):
    name: str
    summary: str
    missing: str | None
