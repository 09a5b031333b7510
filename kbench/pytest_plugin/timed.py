"""The program that runs one side of `kbench gate -m pytest`: pytest, with a loop that runs and times tests on request.

It imports torch only once the collection starts, so that a conftest.py can set the environment first.
"""

import sys
from contextlib import ExitStack, suppress
from functools import cached_property
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from ..gate.pytest_process import Collected, Ran, Run
from ..loading import loaded
from ..loading.mirror import enter_checkout
from ..model.checkout import Checkout
from ..model.detail import REMARKS
from ..model.outcome import Cause, Outcome
from ..model.text import one_line
from ..system import machine
from ..system.generators import seed_generators

if TYPE_CHECKING:
    import torch

    from ..timing.launches import CpuLaunches, GpuLaunches

_MAX_MESSAGE_CHARACTERS = 300


class TimedLoop:
    """A pytest plugin that takes the place of the loop over the tests."""

    def __init__(self, gate: Connection, seed: int, is_base: bool) -> None:
        self._gate, self._seed, self._is_base, self._stack = gate, seed, is_base, ExitStack()
        self._failures: list[str] = []
        self._outcome = Outcome()

    def pytest_configure(self, config: pytest.Config) -> None:
        config.option.dist = "no"  # pytest-xdist's workers would share the device
        if self._is_base:  # it may lack a new file of tests
            config.args[:] = [x for x in config.args if config.option.pyargs or Path(x.partition("::")[0]).exists()]

    def pytest_collectstart(self) -> None:
        seed_generators(self._seed)  # a module may draw its tests' parameters

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._failures.append(f"{report.nodeid}: {_message(report)}")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and not self._outcome.is_broken:
            lacks_memory = _message(report).startswith(("torch.OutOfMemoryError", "MemoryError"))
            self._outcome = Outcome(Cause.OUT_OF_MEMORY if lacks_memory else Cause.FAILED_TEST, _message(report))
        elif report.skipped and report.longrepr and not self._outcome.cause:
            self._outcome = Outcome(Cause.NOT_TIMED, _message(report))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items = {each.nodeid: each for each in session.items}
        failures = [] if session.config.option.continue_on_collection_errors else self._failures
        self._gate.send(Collected(list(items), next(iter(failures), ""), _newly_loaded()))
        with self._stack, suppress(EOFError):
            while True:
                request: Run = self._gate.recv()
                self._gate.send(self._run(items[request.test], request.is_first))
        return True

    def _run(self, item: pytest.Item, is_first: bool) -> Ran:
        import torch

        from ..calls.invocation import synchronize
        from ..timing import cupti
        from ..timing.lock import exclusive_use
        from ..timing.rounds import no_turns

        self._outcome, is_sound, launches = Outcome(), True, []
        seed_generators(self._seed)  # a kernel's time may depend on its values
        try:
            with exclusive_use(self._device, no_turns, self._gate.send), self._timer.running(is_first) as launches:
                # With the session as the next item, only session-scoped fixtures outlive the test.
                item.ihook.pytest_runtest_protocol(item=item, nextitem=item.session)
                synchronize(self._device)
            torch.cuda.empty_cache()  # the other side needs the memory
        except cupti.Unavailable as problem:
            self._outcome = Outcome(Cause.NOT_TIMED, REMARKS[problem.remark])
        except RuntimeError as error:  # such as an illegal access, after which CUDA cannot go on
            self._outcome, is_sound = Outcome(Cause.FAILED_TEST, one_line(str(error), _MAX_MESSAGE_CHARACTERS)), False
        kernels: dict[str, tuple[float, int]] = {}
        for name, us, _ in launches:
            total_us, number = kernels.get(name, (0, 0))
            kernels[name] = total_us + us, number + 1
        return Ran(self._outcome, kernels, machine.describe_machine(str(self._device)), _newly_loaded(), is_sound)

    @cached_property
    def _device(self) -> "torch.device":
        import torch

        return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")

    @cached_property
    def _timer(self) -> "CpuLaunches | GpuLaunches":
        from ..timing import cupti
        from ..timing.launches import CpuLaunches, GpuLaunches

        if self._device.type == "cpu":
            return CpuLaunches()
        return GpuLaunches(self._device, self._stack.enter_context(cupti.tracing()))


def _message(report: pytest.TestReport | pytest.CollectReport) -> str:
    """Returns the reason for a skip, or the message of a failure."""
    if isinstance(report.longrepr, tuple):
        text = report.longrepr[2].removeprefix("Skipped: ")
    elif crash := getattr(report.longrepr, "reprcrash", None):
        text = crash.message
    else:
        text = report.longreprtext.rpartition("\n")[2].removeprefix("E ")
    return one_line(text, _MAX_MESSAGE_CHARACTERS)


def _newly_loaded() -> list[Path]:
    return [each.path for each in loaded.newly_loaded()]


def _reflected(argument: str, checkout: Checkout) -> str:
    """Points an argument that is an absolute path, or a test's id that starts with one, into a side's own copy."""
    name, *rest = argument.partition("::")
    return (
        "".join([str(checkout.mirror.reflect(Path(name))), *rest]) if checkout.mirror and name[:1] == "/" else argument
    )


def main(gate: Connection) -> int:
    checkout, arguments, seed = gate.recv()
    enter_checkout(checkout)
    loaded.start_recording(with_data=True)
    return pytest.main([_reflected(each, checkout) for each in arguments], [TimedLoop(gate, seed, checkout.is_base)])


if __name__ == "__main__":
    sys.exit(main(Connection(int(sys.argv[1]))))
