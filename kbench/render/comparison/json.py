"""A comparison as JSON, with a line for each case. Scripts read it: add keys, never redefine one."""

import json
from json.encoder import encode_basestring_ascii as _quote
from typing import TextIO

from ...compare.metrics import HOST, TIME
from ...compare.verdicts import Basis, Change, Comparison, Entry, Verdict

# Templates, because 100,000 cases take json.dumps several seconds longer.
_CASE = '{"op": %s, "case": %s, "backend": %s, "verdict": %s, "fails": %s, "reason": %s, "time": %s, "host": %s}'
_CHANGE = (
    '{"verdict": %s, "base_us": %g, "new_us": %g, "raw_change": %g, "change": %g, "interval": %s, '
    '"basis": %s, "with_group": %s, "repeats": %d}'
)
_INTERVAL = "[%g, %g]"
_WORDS = {False: "false", True: "true", **{each: json.dumps(each.value) for each in (*Verdict, *Basis)}}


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


def _case(entry: Entry) -> str:
    op, case, backend, verdict, fails, reason, changes = entry
    by_metric = {change.metric: _change(change) for change in changes}
    time, host = by_metric.get(TIME.name, "null"), by_metric.get(HOST.name, "null")
    return _CASE % (
        _quote(op),
        _quote(case),
        _quote(backend),
        _WORDS[verdict],
        _WORDS[fails],
        _quote(reason),
        time,
        host,
    )


def _change(change: Change) -> str:
    _, verdict, base_us, new_us, size, interval, basis, with_group, repeats = change
    ends = _INTERVAL % interval if interval else "null"
    figures = base_us, new_us, change.raw_change, size
    return _CHANGE % (_WORDS[verdict], *figures, ends, _WORDS[basis], _WORDS[with_group], repeats)
