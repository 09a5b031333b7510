"""Joins the rows that several visits to one CPU case produced, at different moments of a run."""

from array import array
from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import Any

from .schema import ROUNDS_OF, Row, with_rates

_MAX_VISIT_OVER_MEDIAN = 1.05  # a slower visit met a burst of noise; 5% is the default threshold of a comparison


def join_visits(visits: Sequence[Row]) -> Row:
    """Returns one row with the rounds of every visit that was not unusually slow, or the first visit that failed."""
    first = visits[0]
    if broken := next((each for each in visits if each.is_broken), None):
        return replace(broken, loaded=first.loaded)
    columns: dict[str, Any] = {}
    for own, control in (("time_us", "ref_us"), ("host_us", "ref_host_us")):
        if timed := [each for each in visits if getattr(each, own)]:
            max_us = _MAX_VISIT_OVER_MEDIAN * median(getattr(each, own) for each in timed)
            calm = [each for each in timed if getattr(each, own) <= max_us]
            for column in (own, control):
                rounds = array("d", [time for each in calm for time in getattr(each, ROUNDS_OF[column])])
                columns |= {column: median(rounds), ROUNDS_OF[column]: rounds}
    return with_rates(replace(first, **columns))
