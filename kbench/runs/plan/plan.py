"""The jobs of a run."""

import re
from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ...formats.implementations import UserKernel
from ...model.checkout import Checkout
from ...model.job import Job, Key, Settings
from ...model.selection import Selection


@dataclass(frozen=True)
class Plan:
    selection: Selection
    settings: Settings
    jobs: Sequence[Job]  # in running order
    notes: Sequence[str] = ()  # what was left out, and why
    checkout: Checkout | None = None
    size_in_all: int = 0  # of a shard: the jobs of all the shards together
    loaded: Collection[Path] = ()  # of a gate's side: the user's files that planning loaded

    @cached_property
    def by_key(self) -> dict[Key, Job]:
        return {job.key: job for job in self.jobs}

    @property
    def user_kernels(self) -> list[str]:
        return list(dict.fromkeys(x.implementation.name for x in self.jobs if isinstance(x.implementation, UserKernel)))

    @property
    def label(self) -> str:
        """For the name of a file."""
        ops = self.selection.ops or (self.selection.has_user_code and dict.fromkeys(op for op, _, _ in self.by_key))
        label = re.sub(r"[^\w.-]", "-", "-".join(ops or ["all"]))[:100]
        return f"inspect-{label}" if self.settings.target else label

    def only(self, keys: Container[Key]) -> "Plan":
        return replace(self, jobs=[job for job in self.jobs if job.key in keys])

    def sharded(self) -> "Plan":
        """The part that the selection's shard holds, which may be nothing."""
        if not (shard := self.selection.shard):
            return self
        return replace(self, jobs=[job for job in self.jobs if shard.holds(*job.key[:2])], size_in_all=len(self.jobs))
