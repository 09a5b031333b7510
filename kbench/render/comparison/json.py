"""A comparison as JSON, with a line for each case. Scripts read it: add keys, never redefine one."""

import json
from typing import TextIO

from ...compare.metrics import METRICS
from ...compare.verdicts import Change, Comparison, Entry

_DIGITS = 6


def write(comparison: Comparison, stream: TextIO, every_row: bool) -> None:
    head = {
        "baseline": comparison.base,
        "new": comparison.new,
        "threshold": comparison.threshold,
        "passed": not comparison.fails,
        "counts": {verdict.value: number for verdict, number in comparison.counts.items()},
        "notes": comparison.notes,
        "means": [mean._asdict() for mean in comparison.means],
    }
    stream.write(json.dumps(head, indent=2).removesuffix("\n}") + ',\n  "cases": [')
    for index, entry in enumerate(comparison.entries):
        stream.write(f"{',' if index else ''}\n    {json.dumps(_case(entry))}")
    stream.write("\n  ]\n}\n")


def _case(entry: Entry) -> dict[str, object]:
    return {
        "op": entry.op,
        "case": entry.case,
        "backend": entry.backend,
        "verdict": entry.verdict.value,
        "fails": entry.fails,
        "reason": entry.reason,
        **{metric.name: None for metric in METRICS},
        **{change.metric: _change(change) for change in entry.changes},
    }


def _change(change: Change) -> dict[str, object]:
    return {
        "verdict": change.verdict.value,
        "base_us": change.base_us,
        "new_us": change.new_us,
        "raw_change": round(change.raw_change, _DIGITS),
        "change": round(change.change, _DIGITS),
        "interval": change.interval and [round(end, _DIGITS) for end in change.interval],
        "basis": change.basis.value,
        "with_group": change.with_group,
        "repeats": change.repeats,
    }
