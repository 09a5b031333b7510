"""`kbench gate -m pytest`: times the launches of a library's own tests on both sides, and compares them as rows."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from itertools import count as counter
from pathlib import Path

from ..compare.criteria import Criteria
from ..compare.matching import require_common_rows, require_same_hardware
from ..compare.verdicts import Comparison
from ..loading.config import read_config
from ..model.checkout import Checkout
from ..model.errors import UsageError
from ..model.job import Key, Settings
from ..model.options import GATE, options_taken_by
from ..model.outcome import WORKER_LOST, Cause, Outcome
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
_OPTIONS = ("out", "seed", "timeout")  # the others choose the cases of tables
_NO_SUCH_TEST = Ran(Outcome(Cause.NOT_TIMED, "there is no such test"), {})


def run_pytest_gate(
    base: str, arguments: Sequence[str], options: Options, criteria: Criteria, progress: Progress
) -> Comparison:
    """Measures the tests that pytest's `arguments` select, and compares with `base`, a revision or a result file."""
    for each in options_taken_by(GATE):
        if each.keyword not in _OPTIONS and getattr(options, each.keyword) not in (each.default, []):
            raise UsageError(f"-m pytest does not go with {each.label}; choose tests with pytest's arguments after it")
    settings = parse_settings(replace(options, seed=options.seed or 0))
    out = None if options.out is None else check_destination(options.out)
    with scratch_folder() as scratch:
        sides = gather_sides(base, scratch, True, progress)
        settings = settings._replace(seed=sides.default_seed) if options.seed is None else settings
        if sides.revisions and (build := read_config(Path.cwd()).build):
            sides.revisions.run_build_command(build)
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
    return replace(comparison, notes=[*(sides.revisions.notes if sides.revisions else ()), *notes, *comparison.notes])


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
            runs = self._run_in_turns(test, [x for x, has in zip(processes, known, strict=True) if test in has])
            of_base, of_new = (runs.get(processes[at], [_NO_SUCH_TEST])[-1].outcome for at in (0, -1))
            lacks_a_file = of_base.message.startswith(MISSING_FILE_ERRORS) and not of_new.cause
            self._verify(processes, of_base.message if lacks_a_file else "")
            done[test] = [rows_of(test, runs.get(each, [_NO_SUCH_TEST]), self.settings.seed) for each in processes]
            self.progress.advance()

    def _run_in_turns(self, test: str, processes: list[PytestProcess]) -> dict[PytestProcess, list[Ran]]:
        """Runs a test on each side in turn, and returns each side's timed runs. They end at one that has no time."""
        runs: dict[PytestProcess, list[Ran]] = defaultdict(list)
        for each in processes:
            # Only a plain run decides the outcome, since the first is watched by a dispatch mode.
            if (ran := each.run(Run(test, True), self.settings.timeout_s)).outcome.cause in WORKER_LOST:
                runs[each].append(ran)
        deadline = time.monotonic() + _BUDGET_S
        for number in range(_ROUNDS):
            if number >= _MIN_ROUNDS and time.monotonic() > deadline:
                break
            for each in processes[:: -1 if next(self._turns) % 2 else 1]:
                if all(ran.kernels and not ran.outcome.cause for ran in runs[each]):
                    runs[each].append(each.run(Run(test, False), self.settings.timeout_s))
        return runs

    def _verify(self, processes: Sequence[PytestProcess], base_failure: str) -> None:
        if revisions := self.sides.revisions:
            revisions.verify(processes[0].loaded, processes[1].loaded, revisions.base.shorten(base_failure))
        else:
            require_up_to_date(processes[0].loaded)


def _require_comparable(before: Rows, after: Rows, sides: Sides, criteria: Criteria) -> None:
    if not any(row.time_us for row in (*after.values(), *(before.values() if sides.revisions else ()))):
        first = next((row for row in after.values() if row.is_broken), next(iter(after.values())))
        problem = f"no launch was timed, and {first.op}::{first.case} has: {first.detail}"
        raise UsageError(problem + (". Only a GPU can time Triton and CUDA kernels" if first.device == "cpu" else ""))
    if not any(row.time_us for row in before.values()) and (broken := [x for x in before.values() if x.is_broken]):
        raise UsageError(f"the base has no time to compare with; in its {broken[0].case}, {broken[0].detail}")
    if isinstance(sides.base, Results):
        require_common_rows(sides.base, sides.new_label, after)
        require_same_hardware([(before[key], row) for key, row in after.items() if key in before], criteria)
