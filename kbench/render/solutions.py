"""The score of a set of solutions: the share that is correct, and KernelBench's fast_p."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..model.outcome import Cause, Remark
from ..model.selection import AMONG
from ..model.text import count
from ..results.schema import Row, by_kernel
from .timings import mean_speedup

_SPEEDUPS = (1, 1.5, 2)


class _Verdict(NamedTuple):
    word: str
    speedup: float | None = None
    is_torch_only: bool = False
    is_partial: bool = False


def scores(rows: Sequence[Row]) -> Iterator[tuple[str, list[str]]]:
    """The lines for each backend that has several solutions."""
    verdicts = defaultdict(list)
    for (_, backend), own in by_kernel([row for row in rows if row.solution and not row.target]).items():
        verdicts[backend.partition(AMONG)[0]].append(_verdict(own))
    return ((name, list(_lines(each))) for name, each in verdicts.items() if len(each) > 1)


def _verdict(rows: Sequence[Row]) -> _Verdict:
    passes = [row for row in rows if row.status == "pass" and not row.is_vacuous]
    if any(row.status == "fail" for row in rows):
        return _Verdict("wrong")
    if any(row.status == "error" for row in rows):
        return _Verdict("ended in an error")
    if not passes:
        return _Verdict("not judged")
    is_partial = any(row.status == "skip" and row.cause != Cause.MEANINGLESS for row in rows)
    return _Verdict("correct", mean_speedup(passes), all(row.has(Remark.TORCH_ONLY) for row in passes), is_partial)


def _lines(verdicts: Sequence[_Verdict]) -> Iterator[str]:
    total, words = len(verdicts), Counter(each.word for each in verdicts)
    correct = words.pop("correct", 0)
    others = "".join(f", {times:,} {word}" for word, times in words.most_common())
    yield f"{correct:,} of {count(total, 'solution')} correct ({correct / total:.0%}){others}"
    if speedups := [each.speedup for each in verdicts if each.speedup]:
        shares = (f"fast_{p:g} {sum(each > p for each in speedups) / total:.0%}" for p in _SPEEDUPS)
        yield f"{', '.join(shares)}: correct, and more than that many times as fast as torch"
    caveats = {
        "with torch's operators doing all the work": sum(each.is_torch_only for each in verdicts),
        "with some cases skipped": sum(each.is_partial for each in verdicts),
        "with no time": correct - len(speedups) if speedups else 0,
    }
    yield from (f"{times:,} correct {words}" for words, times in caveats.items() if times)
