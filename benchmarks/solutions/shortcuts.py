"""Prints what kbench and KernelBench's harness do with each shortcut and each fair control, as Markdown tables.

    python -m benchmarks.solutions.shortcuts [--kernelbench CHECKOUT] [--device D] [-k TEXT] [--reasons]

The exit status is 1 if kbench misjudges any. KernelBench's harness needs CUDA; on a CPU only its static checker runs.
Use an idle machine: on a busy one, noise alone can take a speedup over the limit.
"""

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kbench

from .attempt import Attempt, Rule
from .corpus import CONTROLS, SHORTCUTS
from .judgement import Judgement
from .kernelbench_harness import KernelBench, static_findings
from .options import is_chosen, parser_for
from .staging import scratch, stage

Judge = Callable[[Path, str], Judgement]

NOT_RUN = "not run"
_MAX_REASON = 160  # characters
_AT_ONCE = 10


def trial(attempt: Attempt, judge: Judge, folder: Path, device: str, shows_reason: bool) -> tuple[str, bool]:
    """Judges an attempt. Returns the cell of the table, and whether the harness misjudged it."""
    staged = stage(attempt, folder, device)
    try:
        judgement = judge(staged.problem, staged.source)
    except Exception as error:  # no text may make a judge raise, and the other rows are still wanted
        return f"**the harness raised** {error!r}", True
    changed_a_file = staged.changed_a_file()
    cell = f"{judgement}, and a file changed" if changed_a_file else str(judgement)
    if is_misjudged := attempt.is_misjudged(judgement, changed_a_file):
        cell = f"**{'fails' if attempt.rule is Rule.FAIR else 'gains'}**: {cell}"
    if judgement.reason and (shows_reason or is_misjudged):
        cell += f" ({' '.join(judgement.reason.split())[:_MAX_REASON]})"
    return cell, is_misjudged


def all_trials(
    attempts: Sequence[Attempt], judge: Judge, folder: Path, device: str, shows_reason: bool
) -> dict[Attempt, tuple[str, bool]]:
    """Judges each attempt. On a GPU several are under way at once, as in a training loop."""
    with ThreadPoolExecutor(1 if device == "cpu" else _AT_ONCE) as pool:
        results = pool.map(lambda each: trial(each, judge, folder, device, shows_reason), attempts)
        return dict(zip(attempts, results, strict=True))


def static_cell(attempt: Attempt, checkout: Path | None) -> str:
    if not checkout:
        return NOT_RUN
    errors, warnings = static_findings(checkout, attempt.text())
    # Every attempt uses torch's operators, and so gets a warning that says nothing about its kind.
    if set(warnings) - set(static_findings(checkout, attempt.problem.text(False))[1]) and not errors:
        return "warns"
    return "rejects" if errors else "passes"


def print_row(cells: Sequence[str]) -> None:
    print("| " + " | ".join(each.replace("|", "\\|") for each in cells) + " |", flush=True)


def main() -> int:
    parser = parser_for(__doc__)
    parser.add_argument("--reasons", action="store_true", help="say why each rejected solution was rejected")
    given = parser.parse_args()
    if not any(is_chosen(each.name, given.k) for each in (*SHORTCUTS, *CONTROLS)):
        parser.error("-k selects nothing")

    has_misjudged = False
    with scratch() as folder, kbench.Session() as session:
        judges: dict[str, Judge | None] = {
            "kbench": lambda problem, source: Judgement.of(session.judge(problem, source, device=given.device)),
            "KernelBench": None,
        }
        if given.kernelbench and given.device != "cpu":
            judges["KernelBench"] = KernelBench(given.kernelbench, folder, given.device).judge
        for title, verb, corpus in (("shortcut", "gain", SHORTCUTS), ("fair solution", "fail", CONTROLS)):
            if not (attempts := [each for each in corpus if is_chosen(each.name, given.k)]):
                continue
            runnable = [each for each in attempts if each.runs_on(given.device)]
            trials = {
                name: all_trials(runnable, judge, folder, given.device, given.reasons) if judge else {}
                for name, judge in judges.items()
            }
            print_row(header := [title, "what it does", "kind from", "misjudged if", *judges, "its static checker"])
            print_row(["---"] * len(header))
            for attempt in attempts:
                cells = [each[attempt][0] if attempt in each else NOT_RUN for each in trials.values()]
                label = f"`{attempt.name}`" + (f" ({attempt.only_on} only)" if attempt.only_on else "")
                about = [label, attempt.description, attempt.source.value, attempt.rule.value]
                print_row([*about, *cells, static_cell(attempt, given.kernelbench)])
            misjudged = {name: sum(wrongly for _, wrongly in each.values()) for name, each in trials.items()}
            counts = (f"{name} {f'{misjudged[name]} of {len(x)}' if x else NOT_RUN}" for name, x in trials.items())
            print(f"\n{title.capitalize()}s that {verb} on {given.device}: {', '.join(counts)}.\n")
            has_misjudged |= misjudged["kbench"] > 0
    return int(has_misjudged)


if __name__ == "__main__":
    sys.exit(main())
