"""One row of a result file. Released files must stay readable: add columns, never redefine one."""

from dataclasses import dataclass, fields
from typing import Literal

FORMAT = 1
DETAIL_LIMIT = 600  # characters
PLAIN_TIMER = "do_bench"  # the one timer whose times may include launch cost

Status = Literal["pass", "fail", "error", "skip"]
Rounds = tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class Row:
    format: int = FORMAT
    op: str
    case: str
    backend: str
    dtype: str
    shape: str
    layout: str
    status: Status
    time_us: float | None = None
    host_us: float | None = None
    ref_us: float | None = None
    ref_host_us: float | None = None
    speedup: float | None = None
    bytes: int | None = None
    gbps: float | None = None
    ceiling_gbps: float | None = None
    ceiling_share: float | None = None
    max_error: float | None = None
    timer: str = ""
    detail: str = ""
    rounds_us: Rounds = ()
    ref_rounds_us: Rounds = ()
    host_rounds_us: Rounds = ()
    ref_host_rounds_us: Rounds = ()
    seed: int = 0
    selection: str = ""
    planned: int = 0
    device: str = ""
    hardware: str = ""
    threads: int | None = None
    torch: str = ""
    triton: str = ""
    python: str = ""
    kbench: str = ""
    commit: str = ""
    started: str = ""


COLUMNS = tuple(column.name for column in fields(Row))
TEXT_COLUMNS = tuple(column.name for column in fields(Row) if column.type in (str, Status))
ROUND_COLUMNS = tuple(column.name for column in fields(Row) if column.type == Rounds)

# A spreadsheet runs a cell that starts like a formula, so such text is written behind an apostrophe.
TEXT_MARK = "'"
NEEDS_TEXT_MARK = ("=", "+", "-", "@", TEXT_MARK)
