"""Words the findings of a whole run in about one screen: one entry for each source line and kind, the worst first."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from ..model.text import count, one_line
from .findings import Finding, Kind

_MAX_ENTRIES = 8
_MAX_REASONS = 4
_MAX_CHARACTERS = 156  # of an entry's text; a failed test's own report has the whole diagnosis


def summary_lines(findings: Sequence[Finding]) -> Iterator[str]:
    groups: dict[tuple[Kind, str, str], list[Finding]] = defaultdict(list)
    for finding in findings:
        for kind in finding.kinds:
            if kind is not Kind.NOT_AUDITED:
                groups[kind, finding.place, finding.dtype].append(finding)
    entries = sorted(
        groups, key=lambda key: (key[0] is not Kind.FAULT, list(Kind).index(key[0]), -len(groups[key]), key)
    )
    for kind, place, dtype in entries[:_MAX_ENTRIES]:
        members = groups[kind, place, dtype]
        times = f"{len(members):,} times" if members[1:] else ""
        yield one_line(f"{kind.value.upper()} {', '.join(filter(None, [place, dtype, times]))}")
        yield f"  {one_line(_worst(members).words(kind), _MAX_CHARACTERS)}"
    if hidden := len(entries[_MAX_ENTRIES:]):
        yield f"... and {count(hidden, 'more entry', 'more entries')}; --kbench-out FILE.csv lists every comparison."
    yield from _totals(findings)


def _worst(members: Sequence[Finding]) -> Finding:
    """Returns a group's worst finding, with a tolerance that would do for all of the group."""
    worst = max(members, key=lambda each: (each.passes_error, each.margin or 0))
    if tolerances := [each.tolerance for each in members if each.tolerance]:
        return worst._replace(tolerance=(max(x[0] for x in tolerances), max(x[1] for x in tolerances)))
    return worst


def _totals(findings: Sequence[Finding]) -> Iterator[str]:
    comparisons = [each for each in findings if each.is_comparison]
    audited = sum(each.is_audited for each in comparisons)
    kinds = Counter(kind for each in findings for kind in each.kinds)
    counts = ", ".join(f"{kinds[x]:,} {x.value}" for x in Kind if kinds[x] and x not in (Kind.NOT_AUDITED, Kind.FAULT))
    found = counts or ("no finding" if audited else "nothing was judged")
    yield f"{audited:,} of {count(len(comparisons), 'comparison')} of float tensors audited: {found}."
    reasons = Counter(each.detail for each in comparisons if Kind.NOT_AUDITED in each.kinds)
    for reason, times in reasons.most_common(_MAX_REASONS):
        yield f"{times:,} not audited: {one_line(reason)}."
