"""Phrases and table cells that the terminal report and the HTML report share."""

import re

from ...results.history import Point
from ...results.reader import Results
from ..figures import percent

POINT_HEADERS = ("cases", "broken", "raw", "against torch")
TREND_LEGEND = "Geometric means, each case against the first run that timed it. For verdicts, use kbench compare."


def describe(run: Results) -> str:
    """Returns one line with a run's start time, its commit, and its versions of torch and Triton."""
    row = run.rows[0]
    commit, dirty, _ = row.commit.partition("-dirty")
    facts = {"": re.sub(r"T(..:..):..Z", r" \1 UTC", row.started), "commit ": commit[:10] + dirty}
    facts |= {"torch ": row.torch, "Triton ": row.triton}
    return ", ".join(name + value for name, value in facts.items() if value)


def point_cells(point: Point) -> list[str]:
    changes = ("-" if change is None else percent(change) for change in (point.raw_change, point.change))
    return [f"{point.cases:,}", f"{point.broken:,}", *changes]
