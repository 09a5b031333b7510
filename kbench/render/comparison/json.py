"""A comparison as JSON, with a line for each case. Scripts read it: add keys, never redefine one."""

import json
from typing import TextIO

from ...compare.metrics import HOST, TIME
from ...compare.verdicts import Basis, Change, Comparison, Entry, Verdict

_quote = json.JSONEncoder().encode
_NAMES = {each: _quote(each.value) for each in (*Verdict, *Basis)}
_BOOLEANS = {each: _quote(each) for each in (False, True)}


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
        stream.write(f"{',' if index else ''}\n    {_case(entry)}")
    stream.write("\n  ]\n}\n")


# Spelt out, because 100,000 cases take json.dumps several seconds longer.
def _case(entry: Entry) -> str:
    changes = {change.metric: _change(change) for change in entry.changes}
    return (
        f'{{"op": {_quote(entry.op)}, "case": {_quote(entry.case)}, "backend": {_quote(entry.backend)}, '
        f'"verdict": {_NAMES[entry.verdict]}, "fails": {_BOOLEANS[entry.fails]}, "reason": {_quote(entry.reason)}, '
        f'"time": {changes.get(TIME.name, "null")}, "host": {changes.get(HOST.name, "null")}}}'
    )


def _change(change: Change) -> str:
    interval = "[{:.6g}, {:.6g}]".format(*change.interval) if change.interval else "null"
    return (
        f'{{"verdict": {_NAMES[change.verdict]}, "base_us": {change.base_us:.6g}, "new_us": {change.new_us:.6g}, '
        f'"raw_change": {change.raw_change:.6g}, "change": {change.change:.6g}, "interval": {interval}, '
        f'"basis": {_NAMES[change.basis]}, "with_group": {_BOOLEANS[change.with_group]}, "repeats": {change.repeats}}}'
    )
