"""A run as JSON. Scripts read it: add keys, never redefine one."""

import math
import sys
from collections import Counter
from typing import Any, get_args

from ...model.outcome import Status
from ...results.records import as_record
from ...results.schema import Row
from ...results.status import ExitStatus
from ...runs.session import Run
from ..documents import json_document


def render(run: Run, every_row: bool) -> str:
    counts = Counter(row.status for row in run.rows)
    head = {"passed": run.ending.status is ExitStatus.PASSED, "counts": {x: counts[x] for x in get_args(Status)}}
    return json_document(head, "rows", list(map(_record, run.rows)))


def _record(row: Row) -> dict[str, Any]:
    """JSON has no infinity, and its largest number still compares as a margin should."""
    return {name: sys.float_info.max if value == math.inf else value for name, value in as_record(row).items()}
