"""Counts each judge's alarms on unmodified kernels, and its catches on wrong mutants."""

from collections import Counter
from collections.abc import Iterator, Sequence

from .rows import FAIL, JUDGES, NO_VERDICT, PASS, UNMODIFIED, WRONG, Row


def report(title: str, kernels: Sequence[str], rows: Sequence[Row]) -> Iterator[str]:
    """Yields the lines of a Markdown table for one set of kernels, and then of its alarms and misses.

    A judge that fails an unmodified kernel fails its mutants for nothing, so the last column leaves those out.
    """
    rows = [each for each in rows if each.kernel in kernels]
    unmodified = [each for each in rows if each.effect == UNMODIFIED]
    wrong = [each for each in rows if each.effect == WRONG]
    effects = Counter(each.effect for each in rows if each.mutant != "0")
    yield f"{title}: {len(unmodified)} of {len(kernels)} kernels ran, and {effects.total()} mutants"
    yield ", ".join(f"{effect}: {count}" for effect, count in effects.most_common())
    yield ""
    yield "| judge | alarms on unmodified kernels | no verdict | wrong mutants caught | of kernels that it passes |"
    yield "| --- | --- | --- | --- | --- |"
    for judge in JUDGES:
        passed = {each.kernel for each in unmodified if getattr(each, judge) == PASS}
        alarms, caught = _share(unmodified, judge), _share(wrong, judge)
        undecided = sum(getattr(each, judge) == NO_VERDICT for each in (*unmodified, *wrong))
        earned = _share([each for each in wrong if each.kernel in passed], judge)
        yield f"| {judge} | {alarms} | {undecided} | {caught} | {earned} |"
    yield ""
    for each in rows:
        if each.mutant == "0" and each.kbench != PASS:
            yield f"{each.kernel}, {each.effect}, {each.direction} {each.kbench}: {each.detail}"
    for each in wrong:
        if each.kbench != FAIL:
            yield f"missed {each.kernel} {each.mutant}, at {each.error_ratio} times the error: {each.change}"


def _share(rows: Sequence[Row], judge: str) -> str:
    failed = sum(getattr(each, judge) == FAIL for each in rows)
    return f"{failed} of {len(rows)}" + (f" ({failed / len(rows):.1%})" if rows else "")
