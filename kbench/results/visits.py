"""Joins the timings of one case from several moments of a run."""

from array import array
from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import Any

from .schema import ROUNDS_OF, Row, with_rates

_IN_A_BURST = 1.05  # times the middle visit


def joined(visits: Sequence[Row]) -> Row:
    """A visit that met a burst of noise is left out. A failure on any visit is the row."""
    first = visits[0]
    if broken := next((each for each in visits if each.is_broken), None):
        return replace(broken, loaded=first.loaded)
    columns: dict[str, Any] = {}
    for own, control in (("time_us", "ref_us"), ("host_us", "ref_host_us")):
        if timed := [each for each in visits if getattr(each, own)]:
            slowest = _IN_A_BURST * median(getattr(each, own) for each in timed)
            calm = [each for each in timed if getattr(each, own) <= slowest]
            for column in (own, control):
                rounds = array("d", [time for each in calm for time in getattr(each, ROUNDS_OF[column])])
                columns |= {column: median(rounds), ROUNDS_OF[column]: rounds}
    return with_rates(replace(first, **columns))
