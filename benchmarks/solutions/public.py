"""Judges public model-written solutions with kbench and KernelBench's harness, and lists where the two disagree.

    python -m benchmarks.solutions.public SOLUTIONS PROBLEMS [SOLUTIONS PROBLEMS]... [--kernelbench CHECKOUT] [-k TEXT]

Solutions are paired with problems as by `kbench run`. KernelBench's harness only checks them, several at once, and
times none. Without it, every solution that kbench rejects is listed. `--journal FILE` keeps each judgement, so that a
second run makes only those that are missing.

| repository | commit | solutions | problems |
| --- | --- | --- | --- |
| hzeng2000/KernelBench | 833e16d | `runs/level_2_backend_triton_*`, by Kimi K2 and Grok | `KernelBench/` |
| Distant22/KernelBench | f6b8359 | `finalProject_260531/solutions`, in Triton | `KernelBench/` |
| yenhao-huang/KernelBench | 62472a6 | `runs/openrouter_deepseek_*`, in CUDA C++ | `KernelBench/` |
| deepreinforce-ai/CUDA-L1 | 51e8356 | `python -m benchmarks.solutions.cuda_l1` unpacks them | likewise |

They are as the models wrote them, so many are wrong. Neither harness is a sandbox, so read what you run.
"""

import json
import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from os.path import relpath
from pathlib import Path
from textwrap import indent
from threading import Lock

import kbench
from kbench.formats.kernelbench import KernelBenchFormat
from kbench.formats.problem_format import ProblemIndex
from kbench.formats.problem_sets import problems_at

from .judgement import Judgement
from .kernelbench_harness import KernelBench
from .options import folder, is_chosen, parser_for
from .staging import scratch

_AT_ONCE = {"kbench": 64, "KernelBench": 10}  # a session has a limit of its own


class Journal:
    """The judgements so far, by harness and solution. Each is also appended to a file of JSON lines."""

    def __init__(self, file: Path) -> None:
        file.touch()
        self._file, self._lock = file, Lock()
        lines = map(json.loads, file.read_text().splitlines())
        self.entries = {(harness, name): Judgement(*fields) for harness, name, fields in lines}

    def complete(self, harness: str, names: list[str], judge: Callable[[str], Judgement]) -> None:
        def add(name: str) -> None:
            judgement = self.entries[harness, name] = judge(name)
            with self._lock, self._file.open("a") as out:
                print(json.dumps([harness, name, judgement]), file=out)

        with ThreadPoolExecutor(_AT_ONCE[harness]) as pool:
            list(pool.map(add, [each for each in names if (harness, each) not in self.entries]))


def paired(solutions: Path, problems: Path) -> list[tuple[Path, Path]]:
    """Returns each solution below a folder, with its problem."""
    index = ProblemIndex(KernelBenchFormat(), problems_at(problems), solutions)
    matches = {file: index.format.match(file, index).problem for file in sorted(solutions.rglob("*.py"))}
    return [(file, problem.path) for file, problem in matches.items() if problem and problem.path != file]


def report(journal: Journal, names: list[str]) -> None:
    counts: Counter[tuple[str, str]] = Counter()
    for name in names:
        ours, theirs = journal.entries["kbench", name], journal.entries.get(("KernelBench", name))
        counts[ours.word, theirs.word if theirs else "not run"] += 1
        if ours.correct != (theirs.correct if theirs else True):
            print(f"{name}: kbench {ours}; KernelBench {theirs or 'not run'}")
            print(indent(ours.reason or (theirs.reason if theirs else ""), "    "), end="\n\n")
    print("| kbench | KernelBench | solutions |\n| --- | --- | --- |")
    for (our_word, their_word), number in sorted(counts.items()):
        print(f"| {our_word} | {their_word} | {number} |")


def main() -> int:
    parser = parser_for(__doc__)
    parser.add_argument("folders", type=folder, nargs="+", metavar="SOLUTIONS PROBLEMS")
    parser.add_argument("--journal", type=lambda text: Path(text).absolute(), metavar="FILE")
    given = parser.parse_args()
    if len(given.folders) % 2:
        parser.error("each folder of solutions needs a folder of problems after it")
    pairs = [each for folders in zip(given.folders[::2], given.folders[1::2], strict=True) for each in paired(*folders)]
    tasks = {relpath(file): (problem, file.read_text(errors="replace")) for file, problem in pairs}
    if not (names := [each for each in tasks if is_chosen(each, given.k)]):
        parser.error("no chosen solution has a problem")

    with scratch() as temporary:
        journal = Journal(given.journal or temporary / "journal")
        with kbench.Session() as session:
            journal.complete("kbench", names, lambda x: Judgement.of(session.judge(*tasks[x], device=given.device)))
        if given.kernelbench and given.device != "cpu":
            harness = KernelBench(given.kernelbench, temporary, given.device, is_timed=False)
            journal.complete("KernelBench", names, lambda each: harness.judge(*tasks[each]))
    report(journal, names)
    return 0


if __name__ == "__main__":
    sys.exit(main())
