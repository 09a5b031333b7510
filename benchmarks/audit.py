"""A pytest plugin for measuring `pytest --kbench` on another project's tests, which it samples and can plant faults in.

    PYTHONPATH=KBENCH_CHECKOUT pytest -p benchmarks.audit --kbench [--every N] [--limit SECONDS] [--plant] TESTS...

`--plant` scales every float tensor that a Triton launch changes: by 1.03 in 16 bits, and by 1.0001 otherwise. The last
line then counts the tests whose own assertions still pass, and how many of those the audit fails.
"""

import signal
import zlib
from collections import Counter
from collections.abc import Callable, Generator
from typing import Any

import pytest

_counts: Counter[str] = Counter()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--every", type=int, default=1, metavar="N", help="Run one test in so many, by a hash of its id.")
    parser.addoption("--limit", type=float, default=0, metavar="SECONDS", help="Skip a test that takes longer.")
    parser.addoption("--plant", action="store_true", help="Make every Triton kernel slightly wrong.")


def pytest_configure(config: pytest.Config) -> None:
    if config.option.plant:
        _plant()


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    items[:] = [each for each in items if zlib.crc32(each.nodeid.encode()) % config.option.every == 0]


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    signal.signal(signal.SIGALRM, lambda *_: pytest.skip("it takes too long"))
    signal.setitimer(signal.ITIMER_REAL, item.config.option.limit)
    try:
        return (yield)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    from kbench.pytest_plugin.findings import Finding

    findings = list(map(Finding.from_json, vars(report).get("kbench", ())))
    is_failed_by_audit = report.failed and str(report.longrepr).startswith("kbench:")
    if report.when == "call" and (report.passed or is_failed_by_audit):
        _counts["passed"] += 1
        _counts["audited"] += any(each.is_audited for each in findings)
        _counts["failed"] += is_failed_by_audit


def pytest_terminal_summary(terminalreporter: Any) -> None:
    line = "{passed} tests pass their own assertions; {audited} of those are audited, and the audit fails {failed}."
    terminalreporter.write_line(line.format_map(_counts))


def _plant() -> None:
    import torch
    from triton.runtime import KernelInterface

    with_grid = KernelInterface.__getitem__

    def planted(kernel: Any, grid: Any) -> Callable[..., Any]:
        def launch(*args: Any, **kwargs: Any) -> Any:
            given = (x for x in (*args, *kwargs.values()) if isinstance(x, torch.Tensor) and x.is_floating_point())
            before = {each.data_ptr(): (each.data, each.detach().clone()) for each in given}
            result = with_grid(kernel, grid)(*args, **kwargs)
            for now, old in before.values():
                if (is_changed := now != old).any():
                    now.copy_((now * (1.03 if now.itemsize == 2 else 1.0001)).where(is_changed, now))
            return result

        return launch

    KernelInterface.__getitem__ = planted
