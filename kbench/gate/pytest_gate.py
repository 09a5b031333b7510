"""`kbench gate -m pytest`: times the launches of a library's own tests on both sides, and compares them as rows."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from itertools import count as counter

from ..compare.criteria import Criteria
from ..compare.matching import require_common_rows, require_same_hardware
from ..compare.verdicts import Comparison
from ..model.checkout import Checkout
from ..model.errors import UsageError
from ..model.job import Key, Settings
from ..model.options import GATE, options_taken_by
from ..model.outcome import NO_ROOM, WORKER_LOST, Cause, Outcome
from ..model.progress import Progress
from ..model.text import one_line
from ..results.reader import Results
from ..results.schema import MISSING_FILE_ERRORS, Row
from ..results.writer import ResultWriter, check_destination
from ..runs.options import Options, parse_settings
from .pytest_process import PytestProcess, Ran, Run
from .pytest_rows import Rows, drop_needless_rows, file_and_name, rows_of
from .revisions import SidesChanged, require_up_to_date
from .scratch import scratch_folder
from .sides import Sides, gather_sides
from .suspects import confirm

_ROUNDS, _MIN_ROUNDS = 7, 3
_BUDGET_S = 4  # for the rounds of one test on both sides, after which it takes only the fewest
_ATTEMPTS_AT_THE_BASE = 2  # whose timeout or lack of memory would leave a test compared with nothing
_OPTIONS = ("out", "seed", "timeout")  # the others apply only to tables
_NO_SUCH_TEST = Ran(Outcome(Cause.NOT_TIMED, "there is no such test"), {})


def run_pytest_gate(
    base: str, arguments: Sequence[str], options: Options, criteria: Criteria, progress: Progress
) -> Comparison:
    """Measures the tests that pytest's `arguments` select, and compares with `base`, a revision or a result file."""
    for each in options_taken_by(GATE):
        if each.keyword not in _OPTIONS and getattr(options, each.keyword) not in (each.default, []):
            raise UsageError(f"-m pytest does not go with {each.label}; pytest's own arguments come after it")
    settings = parse_settings(replace(options, seed=options.seed or 0))
    out = None if options.out is None else check_destination(options.out)
    with scratch_folder() as scratch:
        sides = gather_sides(base, scratch, True, progress)
        settings = settings._replace(seed=sides.default_seed) if options.seed is None else settings
        sides.run_build_command()
        passes = _Passes(sides, arguments, settings, progress)
        before, after = passes.measure()
        if out and after:
            with closing(ResultWriter(out, "gate")) as writer:
                for row in after.values():
                    writer.write(replace(row, planned=len(after)))
        _require_comparable(before, after, sides, criteria)
        notes = drop_needless_rows(before, after)
        old = Results(sides.base.name if isinstance(sides.base, Results) else sides.base.label, list(before.values()))
        new = Results(sides.new_label, list(after.values()))
        comparison = confirm(old, new, passes.remeasure, criteria, interleaved=bool(sides.revisions))
    return replace(comparison, notes=[*sides.notes, *notes, *comparison.notes])


@dataclass
class _Passes:
    """Measures tests in fresh processes, and starts again whenever a side turns out to need a build or a file."""

    sides: Sides
    arguments: Sequence[str]
    settings: Settings
    progress: Progress
    _turns: Iterator[int] = field(default_factory=counter)

    def measure(self, only: Collection[tuple[str, str]] | None = None) -> tuple[Rows, Rows]:
        """Returns the rows of the base and of the new side, for every test or for `only` those."""
        done: dict[str, list[Rows]] = {}
        while True:
            with suppress(SidesChanged), ExitStack() as stack:
                self._measure_rest(stack, only, done)
                break
        before, after = ({key: row for sides in done.values() for key, row in sides[at].items()} for at in (0, -1))
        return {row.key: row for row in base.rows} if isinstance(base := self.sides.base, Results) else before, after

    def remeasure(self, keys: Collection[Key]) -> list[tuple[Row | None, Row]]:
        before, after = self.measure({key[:2] for key in keys})
        return [(before.get(key), row) for key, row in after.items() if key in keys or row.is_broken]

    def _measure_rest(
        self, stack: ExitStack, only: Collection[tuple[str, str]] | None, done: dict[str, list[Rows]]
    ) -> None:
        self.progress.doing("collecting the tests")
        checkouts = [each for each in (self.sides.base, self.sides.new) if isinstance(each, Checkout)]
        processes = [
            stack.enter_context(closing(PytestProcess(x, self.arguments, self.settings.seed))) for x in checkouts
        ]
        collected = [each.collected() for each in processes]
        if collected[-1].failure or not collected[-1].tests:
            problem = checkouts[-1].shorten(collected[-1].failure) or "no test is selected"
            raise UsageError(f"pytest cannot run in {self.sides.new_label}: {problem}")
        self._verify(processes, collected[0].failure)
        known = [set(each.tests) for each in collected]
        tests = [x for each in reversed(collected) for x in each.tests if only is None or file_and_name(x) in only]
        self.progress.begin(len(set(tests)), len(done))
        for test in (each for each in tests if each not in done):
            self.progress.doing(one_line(test))
            having = [each for each, has in zip(processes, known, strict=True) if test in has]
            for _ in range(_ATTEMPTS_AT_THE_BASE):
                runs = self._run_in_turns(test, having)
                of_base, of_new = (runs.get(processes[at], [_NO_SUCH_TEST])[-1].outcome for at in (0, -1))
                if of_new.cause or of_base.cause not in (*WORKER_LOST, *NO_ROOM):
                    break
            is_new_only = len(having) == 2 and bool(of_base.cause) and not of_new.cause
            lacks_a_file = is_new_only and of_base.message.startswith(MISSING_FILE_ERRORS)
            self._verify(processes, of_base.message if lacks_a_file else "", base_is_empty=is_new_only)
            done[test] = [rows_of(test, runs.get(each, [_NO_SUCH_TEST]), self.settings.seed) for each in processes]
            self.progress.advance()

    def _run_in_turns(self, test: str, processes: list[PytestProcess]) -> dict[PytestProcess, list[Ran]]:
        """Returns each side's timed runs of a test. A side stops after a run that fails, skips or launches nothing."""
        runs: dict[PytestProcess, list[Ran]] = defaultdict(list)
        first = {each: each.run(Run(test, True), self.settings.timeout_s) for each in processes}
        # A failure counts only in a plain run, since the first is watched by a dispatch mode.
        runs |= {each: [ran] for each, ran in first.items() if ran.outcome.cause in WORKER_LOST}
        deadline = time.monotonic() + _BUDGET_S
        for number in range(_ROUNDS):
            if number >= _MIN_ROUNDS and time.monotonic() > deadline:
                break
            for each in processes[:: -1 if next(self._turns) % 2 else 1]:
                if all(ran.kernels and not ran.outcome.cause for ran in runs[each]):
                    runs[each].append(each.run(Run(test, False), self.settings.timeout_s))
        for each, (ran, *_) in runs.items():
            if ran.outcome.cause is Cause.FAILED_TEST and not first[each].outcome.cause:
                again = Outcome(Cause.NOT_TIMED, f"it passes only once in a process: {ran.outcome.message}")
                runs[each] = [ran._replace(outcome=again)]
        return runs

    def _verify(self, processes: Sequence[PytestProcess], base_failure: str, base_is_empty: bool = False) -> None:
        if revisions := self.sides.revisions:
            failure = revisions.base.shorten(base_failure)
            revisions.verify(processes[0].loaded, processes[1].loaded, failure, base_is_empty)
        else:
            require_up_to_date(processes[0].loaded)


def _require_comparable(before: Rows, after: Rows, sides: Sides, criteria: Criteria) -> None:
    if not any(row.time_us for row in (*after.values(), *(before.values() if sides.revisions else ()))):
        first = next((row for row in after.values() if row.is_broken), next(iter(after.values())))
        problem = f"no launch was timed, and {first.op}::{first.case} has: {first.detail}"
        raise UsageError(problem + (". Only a GPU can time Triton and CUDA kernels" if first.device == "cpu" else ""))
    of_base = [before[key] for key, row in after.items() if row.time_us and key in before]
    if (had := [x for x in of_base if x.detail != _NO_SUCH_TEST.outcome.message]) and not any(x.time_us for x in had):
        raise UsageError(f"the base has no time to compare with, and its {had[0].case} has: {had[0].detail}")
    if isinstance(sides.base, Results):
        require_common_rows(sides.base, sides.new_label, after)
        require_same_hardware([(before[key], row) for key, row in after.items() if key in before], criteria)
