"""The hooks of `pytest --kbench`, which audit each test and report at the end."""

import traceback
from collections import Counter
from collections.abc import Generator
from contextlib import closing
from typing import Any

import pytest

from ..emulate import sanitize
from ..emulate.fake_gpu.limits import lacks_a_gpu
from ..model.errors import RunAborted, UsageError, unknown
from ..model.op import PRECISIONS
from ..model.outcome import Cause
from ..model.stops import Skipped
from ..model.text import one_line
from ..results.writer import ResultWriter, check_destination
from ..system import machine
from .findings import Finding, Kind
from .summary import summary_lines
from .watching import Watch, device_of_tests

_WATCH = pytest.StashKey[tuple[Watch, str | None]]()


class Audit:
    """Audits each test where it runs. Its findings travel with its report, to the process that sums them up."""

    def __init__(self, config: pytest.Config) -> None:
        self._failing = {Kind.WRONG, *((Kind.VACUOUS, Kind.TF32) if config.option.kbench_strict else ())}
        self._found: dict[str, list[Finding]] = {}  # by the test's id; a rerun replaces them
        self._out, self._note = None, ""
        if config.option.kbench_out and not hasattr(config, "workerinput"):  # as a worker of pytest-xdist has
            try:
                self._out = check_destination(config.option.kbench_out).absolute()
            except UsageError as error:
                raise pytest.UsageError(str(error).replace("--out", "--kbench-out")) from None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        options = _marker_options(item)
        if options.get("skip") or not isinstance(item, pytest.Function):
            return (yield)
        watch = Watch()
        classes = [each for each in getattr(item.cls, "__mro__", ())[:-1] if not each.__module__.startswith("unittest")]
        try:
            with watch.running([item.module, *classes]):
                return (yield)
        finally:  # only now, since a subtest makes a report of its own while the test runs
            item.stash[_WATCH] = watch, options.get("precision")

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when != "call" or _WATCH not in item.stash:
            return report
        watch, precision = item.stash[_WATCH]
        del item.stash[_WATCH]
        findings = _findings_of(watch, precision, report.failed)
        vars(report)["kbench"] = [each.to_json() for each in findings]
        text = "\n".join(f"{x.place}: {x.words(kind)}" for x in findings for kind in x.kinds if kind in self._failing)
        if text and report.failed:
            report.sections.append(("kbench", text))
        elif text and report.passed:
            report.outcome, report.longrepr = "failed", f"kbench: {text}"
        elif call.excinfo and (reason := _limit_of_fake_gpu(call.excinfo.value)):
            report.outcome, report.longrepr = "skipped", (str(item.path), (item.location[1] or 0) + 1, reason)
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if "kbench" in vars(report):
            self._found[report.nodeid] = list(map(Finding.from_json, vars(report)["kbench"]))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._out and any(self._found.values()):
            try:
                self._write_rows()
                self._note = f"Results: {self._out}"
            except (RunAborted, UsageError) as error:
                self._note, session.exitstatus = str(error), pytest.ExitCode.USAGE_ERROR
        elif self._out:
            self._note = f"{self._out} was not written, since there is no row."

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("kbench")
        findings = [each for of_test in self._found.values() for each in of_test]
        for line in (*summary_lines(findings), *filter(None, [self._note])):
            terminalreporter.write_line(line)

    def _write_rows(self) -> None:
        device = device_of_tests()
        columns = machine.describe_machine(str(device))._asdict() | {"planned": sum(map(len, self._found.values()))}
        with closing(ResultWriter(self._out, "pytest")) as writer:
            for test in sorted(self._found):
                file, _, name = one_line(test).partition("::")
                seen: Counter[str] = Counter()
                for finding in self._found[test]:
                    seen[line := f"line {finding.place.rpartition(':')[2] or 0}"] += 1
                    writer.write(finding.row(file, f"{name}/{line}/{seen[line]}", **columns))


def _marker_options(item: pytest.Item) -> dict[str, Any]:
    """Returns the keywords of a test's `kbench` markers. The closest one wins."""
    options: dict[str, Any] = {}
    for marker in item.iter_markers("kbench"):
        options = {**marker.kwargs, **options}
        if marker.args or marker.kwargs.keys() - {"precision", "skip"}:
            pytest.fail("the kbench marker takes only the keywords precision and skip", pytrace=False)
    if options.get("precision") not in (None, *PRECISIONS):
        pytest.fail(str(unknown("precision", str(options["precision"]), PRECISIONS)), pytrace=False)
    return options


def _findings_of(watch: Watch, precision: str | None, has_failed: bool) -> list[Finding]:
    """Returns a test's findings. A fault in the audit is one of them, and fails no test."""
    findings = watch.tape.attempt(lambda: watch.findings(precision, has_failed)) or []
    if fault := watch.tape.fault:
        frame = traceback.extract_tb(fault.__traceback__)[-1]
        detail = one_line(f"a test was not audited: {type(fault).__name__}: {fault}", 300)
        place = f"{frame.filename}:{frame.lineno}"
        findings.append(Finding(place, (Kind.FAULT,), detail, Cause.NOT_AUDITED.value, is_comparison=False))
    return findings


def _limit_of_fake_gpu(error: BaseException) -> str:
    """Returns the reason to skip a test that has raised only because its GPU is not real, or else ""."""
    if not sanitize.is_installed_for_a_program():
        return ""
    outcome = error.outcome if isinstance(error, Skipped) else lacks_a_gpu(error)
    return f"kbench: {outcome.message}" if outcome else ""
