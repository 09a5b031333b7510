"""Defines `Plan`, the list of a run's jobs."""

import re
from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ...formats.implementations import UserKernel
from ...model.checkout import Checkout
from ...model.job import Job, Key, Settings
from ...model.selection import Selection

_MAX_LABEL_CHARACTERS = 100  # leaves room for a date and suffixes in a file name of 255 bytes


@dataclass(frozen=True)
class Plan:
    """The jobs that a selection expands to, with the settings to run them by."""

    selection: Selection
    settings: Settings
    jobs: Sequence[Job]  # in running order
    notes: Sequence[str] = ()  # what was left out, and why
    checkout: Checkout | None = None
    size_in_all: int = 0  # for a shard, the number of jobs in all the shards together
    loaded: Collection[Path] = ()  # for a gate's side, the user's files that planning loaded

    @cached_property
    def by_key(self) -> dict[Key, Job]:
        return {job.key: job for job in self.jobs}

    @property
    def user_kernels(self) -> list[str]:
        return list(dict.fromkeys(x.implementation.name for x in self.jobs if isinstance(x.implementation, UserKernel)))

    @property
    def label(self) -> str:
        """The operators' names in a form that fits in a result file's name, such as `sub-searchsorted` or `all`."""
        ops = self.selection.ops
        if not ops and self.selection.has_user_code:
            ops = tuple(dict.fromkeys(op for op, _, _ in self.by_key))
        label = re.sub(r"[^\w.-]", "-", "-".join(ops) or "all")[:_MAX_LABEL_CHARACTERS]
        return f"inspect-{label}" if self.settings.target else label

    def only(self, keys: Container[Key]) -> "Plan":
        return replace(self, jobs=[job for job in self.jobs if job.key in keys])

    def sharded(self) -> "Plan":
        """Returns the plan with only the jobs of the selection's shard, which may be none."""
        if not (shard := self.selection.shard):
            return self
        return replace(self, jobs=[job for job in self.jobs if shard.holds(*job.key[:2])], size_in_all=len(self.jobs))
