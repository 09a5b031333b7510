"""The unit of work: one case, one implementation and the settings."""

import json
from dataclasses import dataclass
from typing import NamedTuple

from .checkout import Checkout
from .implementation import Implementation
from .layouts import format_shape
from .op import Variation
from .sweeps import Case
from .targets import Target

DEFAULT_TIMEOUT_S = 120.0

Key = tuple[str, str, str]  # of a job and of its row: operator, case and backend


class Settings(NamedTuple):
    seed: int = 0
    timed: bool = True
    guards: bool = True
    timeout_s: float = DEFAULT_TIMEOUT_S
    compilers: int | None = None  # processes that compile at once
    may_capture: bool = True  # in a CUDA graph; it is switched off for a job whose capture failed
    target: Target | None = None  # compile for this GPU, and run nothing
    is_revisit: bool = False  # the job has passed, and is only to be timed again
    second_look: bool = False  # of the sanitizer, at a job that another worker has had

    def to_json(self) -> str:
        recorded = {"timed": self.timed, "guards": self.guards, "timeout": self.timeout_s}
        return json.dumps(recorded, separators=(",", ":"))


class CaseInfo(NamedTuple):
    """What a row says of its case. Unlike the case itself, it can pass between processes."""

    id: str
    dtype: str
    shape: str
    layout: str
    suite: str

    @classmethod
    def of(cls, case: Case, device: str) -> "CaseInfo":
        suite = case.sweep.suites[device.partition(":")[0]]
        return cls(case.id, case.dtype, format_shape(case.shape), case.layout, suite)


@dataclass(frozen=True, slots=True)
class Job:
    implementation: Implementation
    case: CaseInfo
    device: str
    settings: Settings
    variation: Variation = Variation()  # noqa: RUF009 - a tuple
    checkout: Checkout | None = None  # where the code is, for one side of a gate

    @property
    def key(self) -> Key:
        return self.implementation.table.op, self.case.id, self.implementation.name

    def __str__(self) -> str:
        op, case, backend = self.key
        return f"{op} {backend} {case}"
