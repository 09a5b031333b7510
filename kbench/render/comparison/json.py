"""Renders a comparison as JSON. Scripts read it, so add keys and never redefine one."""

from typing import Any

from ...compare.metrics import METRICS
from ...compare.verdicts import Change, Comparison, Entry
from ..documents import json_document


def render(comparison: Comparison, every_row: bool) -> str:
    head = {
        "baseline": comparison.base,
        "new": comparison.new,
        "threshold": comparison.threshold,
        "passed": not comparison.exit_status,
        "counts": {verdict.value: number for verdict, number in comparison.counts.items()},
        "sensitivity": comparison.sensitivity and comparison.sensitivity._asdict(),
        "notes": comparison.notes,
        "means": [mean._asdict() for mean in comparison.means],
    }
    return json_document(head, "cases", list(map(_case, comparison.entries)))


def _case(entry: Entry) -> dict[str, Any]:
    return {
        "op": entry.op,
        "case": entry.case,
        "backend": entry.backend,
        "verdict": entry.verdict.value,
        "fails": entry.fails,
        "undecided": entry.is_undecided,
        "reason": entry.reason,
        **{metric.name: None for metric in METRICS},
        **{change.metric: _change(change) for change in entry.changes},
    }


def _change(change: Change) -> dict[str, Any]:
    return {
        "verdict": change.verdict.value,
        "base_us": change.base_us,
        "new_us": change.new_us,
        "raw_change": change.raw_change,
        "change": change.change,
        "interval": change.interval,
        "basis": change.basis.value,
        "with_group": change.with_group,
        "repeats": change.repeats,
    }
