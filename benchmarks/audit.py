"""A pytest plugin for measuring `pytest --kbench` on a sample of another project's tests.

    PYTHONPATH=KBENCH_CHECKOUT pytest -p benchmarks.audit --kbench [OPTIONS] TESTS...
    python -m benchmarks.audit FILE...

The tests run in the order of a hash of their ids, so a run that is cut short is still a fair sample.

With `--journal`, each test runs four times: to compile, without the audit, with it, and with it on a planted fault.
That fault scales every float that a Triton launch changes: by 1.03 in 16 bits, and by 1.0001 otherwise. The second
command sums up such journals.
"""

import json
import signal
import sys
import time
import zlib
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple
from unittest import mock

import pytest
from _pytest.runner import runtestprotocol

from kbench.pytest_plugin.findings import Finding, Kind


class Trial(NamedTuple):
    """One run of a test."""

    outcome: str  # by the test's own assertions
    seconds: float
    findings: list[list[Any]]
    error: str

    @property
    def found(self) -> list[Finding]:
        return list(map(Finding.from_json, self.findings))

    def has(self, kind: Kind) -> bool:
        return any(kind in each.kinds for each in self.found)


class Measured(NamedTuple):
    """A test that passes without the audit."""

    test: str
    plain: Trial
    audited: Trial
    planted: Trial


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--every", type=int, default=1, metavar="N", help="Run one test in so many, by a hash of its id.")
    parser.addoption("--limit", type=float, default=0, metavar="SECONDS", help="Skip a test that takes longer.")
    parser.addoption("--journal", metavar="FILE", help="Append a line for each test to this.")
    parser.addoption("--one-config", action="store_true", help="Give each Triton autotuner its first config alone.")


def pytest_collection(session: pytest.Session) -> None:
    if session.config.option.one_config:  # or a test of flash-linear-attention compiles for minutes
        from triton.runtime import Autotuner

        run = Autotuner.run

        def run_first(tuner: Any, *args: Any, **kwargs: Any) -> Any:
            tuner.configs = tuner.configs[:1]
            return run(tuner, *args, **kwargs)

        Autotuner.run = run_first


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    hashes = {each: zlib.crc32(each.nodeid.encode()) for each in items}
    items[:] = sorted((each for each in items if hashes[each] % config.option.every == 0), key=hashes.__getitem__)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
    if not item.config.option.journal:
        return None

    def trial(is_logged: bool = False) -> Trial:
        began = time.perf_counter()
        reports = runtestprotocol(item, log=is_logged, nextitem=nextitem)
        worst = next((each for each in reports if not each.passed), reports[1 % len(reports)])
        outcome = "passed" if worst.longreprtext.startswith("kbench:") and worst.failed else worst.outcome
        return Trial(outcome, time.perf_counter() - began, vars(worst).get("kbench", []), worst.longreprtext[-1500:])

    with mock.patch.object(item, "own_markers", [pytest.mark.kbench(skip=True).mark, *item.own_markers]):
        if trial().outcome != "passed" or (plain := trial()).outcome != "passed":
            return True
    audited = trial(is_logged=True)
    with _planted_fault():
        measured = Measured(item.nodeid, plain, audited, trial())
    with Path(item.config.option.journal).open("a") as journal:
        journal.write(f"{json.dumps(measured)}\n")
    return True


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    signal.signal(signal.SIGALRM, lambda *_: pytest.skip("it takes too long"))
    signal.setitimer(signal.ITIMER_REAL, item.config.option.limit)
    try:
        return (yield)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


@contextmanager
def _planted_fault() -> Iterator[None]:
    import torch
    from triton.runtime import KernelInterface

    from kbench._compat.aten_overrides import torchs_own_kernels

    with_grid = KernelInterface.__getitem__

    def planted(kernel: Any, grid: Any) -> Callable[..., Any]:
        def launch(*args: Any, **kwargs: Any) -> Any:
            # FlagGems wraps a tensor in an object of its own.
            given = (x.unwrap() if hasattr(x, "unwrap") else x for x in (*args, *kwargs.values()))
            floats = [x.data for x in given if isinstance(x, torch.Tensor) and x.is_floating_point() and x.itemsize > 1]
            with torchs_own_kernels():
                before = {each.data_ptr(): (each, each.clone()) for each in floats}
                result = with_grid(kernel, grid)(*args, **kwargs)
                for now, old in before.values():
                    if (is_changed := (now != old) & ~now.isnan()).any():
                        now.copy_((now * (1.03 if now.itemsize == 2 else 1.0001)).where(is_changed, now))
            return result

        return launch

    with mock.patch.object(KernelInterface, "__getitem__", planted):
        yield


def report(tests: Sequence[Measured]) -> None:
    findings = [each for test in tests for each in test.audited.found]
    comparisons = [each for each in findings if each.is_comparison]
    print(f"{len(tests)} tests pass; with the audit: {dict(Counter(each.audited.outcome for each in tests))}")
    print(f"{sum(each.is_audited for each in comparisons)} of {len(comparisons)} comparisons audited")
    for what, number in Counter(
        x.detail if k is Kind.NOT_AUDITED else k.value for x in findings for k in x.kinds
    ).items():
        print(f"  {number} {what}")
    plain, audited = (sum(getattr(each, name).seconds for each in tests) for name in ("plain", "audited"))
    typical = median(each.audited.seconds / each.plain.seconds for each in tests)
    print(f"{audited:.1f} s against {plain:.1f} s: {audited / plain:.1f} times, and {typical:.1f} for the median test")
    # If the kernel itself rounds to TF32, the fault in fp32 is no larger than that rounding.
    sound = [x.planted for x in tests if not (x.audited.has(Kind.WRONG) or x.audited.has(Kind.TF32))]
    unnoticed = [each for each in sound if each.outcome == "passed"]
    judged = [each for each in unnoticed if any(x.is_audited for x in each.found)]
    caught = sum(each.has(Kind.WRONG) for each in judged)
    as_tf32 = sum(each.has(Kind.TF32) and not each.has(Kind.WRONG) for each in judged)
    print(
        f"{len(unnoticed)} pass with the fault; {len(judged)} are audited: {caught} fail, and {as_tf32} get only tf32"
    )


def read(file: str) -> list[Measured]:
    lines = map(json.loads, Path(file).read_text().splitlines())
    return [Measured(test, *(Trial(*each) for each in trials)) for test, *trials in lines]


if __name__ == "__main__":
    report([each for file in sys.argv[1:] for each in read(file)])
