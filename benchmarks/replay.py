"""Judges saved runs again, and counts false alarms and catches. It times nothing.

A folder holds `unchanged/*.csv` and `slowed/*.csv`, as `--keep` of `benchmarks.verdicts compare` and of
`benchmarks.small_slowdown` leave them. To see what a rule in `kbench/compare/` buys, take it out and run this again.
"""

import math
from collections.abc import Collection, Sequence
from itertools import combinations, cycle, product
from pathlib import Path
from typing import Annotated

import typer

from kbench.compare.comparison import compare
from kbench.compare.criteria import Criteria, parse_threshold
from kbench.compare.matching import Pair, match
from kbench.compare.verdicts import Comparison
from kbench.gate.suspects import confirm
from kbench.model.job import Key
from kbench.results.reader import Results, load_results


def count_false_alarms(unchanged: Sequence[Results], criteria: Criteria) -> int:
    """Counts the pairs of runs that fail a comparison in either direction."""
    pairs = combinations(unchanged, 2)
    return sum(compare(one, other, criteria).fails or compare(other, one, criteria).fails for one, other in pairs)


def replay_gate(bases: Sequence[Results], news: Sequence[Results], criteria: Criteria, interleaved: bool) -> Comparison:
    """Runs the gate's procedure, with the next saved runs standing in for each repeat.

    With `interleaved`, the baseline is repeated too. The saved rounds did not alternate, so this overstates the noise.
    """
    next_base, next_new = cycle(bases if interleaved else bases[:1]), cycle(news)

    def remeasure(keys: Collection[Key]) -> list[Pair]:
        return [pair for pair in match(next(next_base), next(next_new)).pairs if pair[1].key in keys]

    return confirm(next(next_base), next(next_new), remeasure, criteria, interleaved=interleaved)


def replay_gates(
    unchanged: list[Results], slowed: list[Results], criteria: Criteria, interleaved: bool
) -> tuple[list[Comparison], list[Comparison]]:
    """Returns a gate on unchanged code and a gate on slowed code, for each unchanged run as the first baseline."""
    clean, planted = [], []
    for first in range(len(unchanged)):
        runs, turn = unchanged[first:] + unchanged[:first], first % len(slowed)
        clean.append(replay_gate(runs[::2], runs[1::2], criteria, interleaved))
        planted.append(replay_gate(runs, slowed[turn:] + slowed[:turn], criteria, interleaved))
    return clean, planted


def _catches(comparisons: Sequence[Comparison]) -> str:
    cases = sum(entry.fails for each in comparisons for entry in each.entries)
    return f"{sum(each.fails for each in comparisons)} of {len(comparisons)} caught, naming {cases} cases"


def main(
    folder: Path,
    threshold: str = "5%",
    gate: Annotated[bool, typer.Option(help="Replay the gate too. It needs a dozen unchanged runs or more.")] = False,
) -> None:
    unchanged, slowed = (
        [load_results(file) for file in sorted((folder / name).glob("*.csv"))] for name in ("unchanged", "slowed")
    )
    if len(unchanged) < 2 or not slowed:
        raise typer.BadParameter(f"{folder} needs two result files in unchanged/ and one in slowed/")
    criteria, pairs = Criteria(parse_threshold(threshold)), math.comb(len(unchanged), 2)
    planted = [compare(base, new, criteria) for base, new in product(unchanged, slowed)]
    print(f"compare: {count_false_alarms(unchanged, criteria)} of {pairs} false alarms; {_catches(planted)}")
    if gate:
        for base, interleaved in (("a file", False), ("a revision", True)):
            clean, planted = replay_gates(unchanged, slowed, criteria, interleaved)
            false_alarms = sum(each.fails for each in clean)
            print(f"gate against {base}: {false_alarms} of {len(clean)} false alarms; {_catches(planted)}")


if __name__ == "__main__":
    typer.run(main)
