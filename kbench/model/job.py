"""The unit of work: one case, one implementation and the settings, and the machine that it runs on."""

import json
from dataclasses import dataclass
from typing import NamedTuple

from .checkout import Checkout
from .implementation import Implementation
from .layouts import format_shape
from .op import Variation
from .options import DEFAULT_TIMEOUT_S, SETTINGS_OPTIONS, json_values
from .sweeps import Case
from .targets import Target
from .workspace import CacheFolder

Key = tuple[str, str, str]  # identifies a job and its row: the operator, the case's id and the backend


class Settings(NamedTuple):
    """How a job is checked and timed."""

    # The user sets these; `SETTINGS_OPTIONS` declares them.
    seed: int = 0
    timed: bool = True
    guards: bool = True
    timeout_s: float = DEFAULT_TIMEOUT_S
    compilers: int | None = None  # processes that compile at once
    precision: str | None = None  # replaces the table's, for every output
    # kbench sets these.
    may_capture: bool = True  # whether to time in a CUDA graph; False for a job whose capture failed
    target: Target | None = None  # compile for this GPU, and run nothing
    is_revisit: bool = False  # the job has passed, and is only to be timed again
    second_look: bool = False  # the job has run in another worker, and now runs under the sanitizer
    isolates: bool = True  # a solution in a process of its own; a profile gives no score, and needs it in the worker
    cache: CacheFolder | None = None  # of references and tolerances, if another kernel may need them

    def to_json(self) -> str:
        """Returns the text of a result file's `settings` column. Options whose value is None are left out."""
        recorded = {key: value for key, value in json_values(SETTINGS_OPTIONS, self).items() if value is not None}
        return json.dumps(recorded, separators=(",", ":"))


class CaseInfo(NamedTuple):
    """The result columns that describe a case. Unlike a `Case`, it can be pickled and sent between processes."""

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
    """One case to run on one implementation and device. Each job yields one row."""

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


class Machine(NamedTuple):
    """The device and the software versions that a job ran with. Each field is a column of its row."""

    device: str = ""
    hardware: str = ""
    threads: int | None = None
    torch: str = ""
    triton: str = ""
    python: str = ""
