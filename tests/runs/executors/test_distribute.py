"""Several devices at once, and one timing at a time on each."""

import time
from threading import Barrier, Event, Thread
from types import SimpleNamespace

import psutil
import pytest

import kbench
from kbench.model.progress import Progress
from kbench.runs.executors import this_machine
from kbench.runs.executors.distribute import distribute, in_order, take_turns
from kbench.runs.executors.protocol import TryAgain
from kbench.runs.options import Options, parse_request
from kbench.system.signals import termination_interrupts
from kbench.timing.lock import exclusive_use
from kbench.timing.rounds import no_turns
from tests.support.checks import CPU
from tests.support.commands import wait_for
from tests.support.project import verdicts


class FakeExecutor:
    def __init__(self, on_job=lambda job: None):
        self.on_job, self.jobs, self.cancelled = on_job, [], Event()

    def wait_until_free(self):
        pass

    def run(self, job):
        self.jobs.append(job)
        self.on_job(job)
        return job

    def cancel(self):
        self.cancelled.set()


def test_executors_work_at_once_and_share_the_jobs():
    together = Barrier(3, timeout=30)
    executors = [FakeExecutor(lambda job: together.wait()) for _ in range(3)]
    assert sorted(distribute(executors, range(30))) == list(range(30))
    assert [len(each.jobs) for each in executors] == [10, 10, 10]


def test_a_job_that_is_handed_back_late_is_still_done():
    lost = []

    def lose_once(job):
        if not lost:
            lost.append(time.sleep(0.3))
            raise TryAgain

    assert list(distribute([FakeExecutor(lose_once), FakeExecutor(lose_once)], [0])) == [0]


def test_an_error_in_one_executor_stops_the_others():
    def hang_or_fail(job):
        return 1 / 0 if job else executors[0].cancelled.wait(30)

    executors = [FakeExecutor(hang_or_fail), FakeExecutor(hang_or_fail)]
    with pytest.raises(ZeroDivisionError):
        list(distribute(executors, [0, 1]))
    assert all(each.cancelled.is_set() for each in executors)


def test_results_can_be_put_back_in_order():
    jobs = [SimpleNamespace(key=number) for number in range(4)]
    results = [SimpleNamespace(job=jobs[number]) for number in (2, 0, 3, 1)]
    assert [each.job for each in in_order(results, jobs)] == jobs


def test_jobs_take_strict_turns_until_each_is_done():
    steps = []

    def job(name, length):
        for _ in range(length):
            steps.append(name)
            yield
        return name.upper()

    assert take_turns([job("a", 2), job("b", 4)]) == ["A", "B"]
    assert "".join(steps) == "ababbb"


@pytest.fixture
def on_two_devices(project, monkeypatch):
    """torch takes `cpu:0` and `cpu:1` for the CPU, which gives real workers two names to go by."""
    monkeypatch.chdir(project)
    request = parse_request(Options(cases="tables/mixed.py", device="cpu", no_time=True, timeout=600, out="out.csv"))
    monkeypatch.setattr(this_machine, "choose_device", lambda servers, asked: asked)
    return lambda: kbench.Session().execute(request._replace(devices=("cpu:0", "cpu:1")), Progress())


@pytest.mark.slow
def test_each_device_has_a_worker_and_the_rows_are_the_same(on_two_devices, undisturbed, monkeypatch):
    monkeypatch.setenv("SWEEP_NAP_S", "0.002")
    assert {row.device for row in on_two_devices().rows} == {"cpu:0", "cpu:1"}
    assert verdicts("out.csv") == verdicts(undisturbed)


def test_an_interrupt_ends_workers_that_hang(on_two_devices, project, monkeypatch):
    monkeypatch.setenv("SWEEP_NAP_S", "600")
    monkeypatch.setenv("SWEEP_LOG", "log")
    log, hanging = project / "log", []

    def interrupt_once_both_hang():
        wait_for(lambda: log.exists() and log.read_text().count("\n") == 2)
        hanging.extend(each for server in psutil.Process().children() for each in server.children())
        psutil.Process().terminate()

    Thread(target=interrupt_once_both_hang, daemon=True).start()
    with termination_interrupts():
        assert on_two_devices().is_interrupted
    assert len(hanging) >= 2
    assert [each for each in hanging if each.is_running() and each.cwd() == str(project)] == []


@pytest.mark.slow
def test_timing_waits_for_the_device_and_that_is_no_timeout(project, monkeypatch):
    monkeypatch.chdir(project)
    monkeypatch.setenv("SWEEP_LOG", "log")
    log, calls, is_held = project / "log", [], Event()

    def hold_the_device():
        with exclusive_use(CPU, no_turns, lambda is_waiting: None):
            is_held.set()
            wait_for(log.exists)
            for _ in range(2):
                time.sleep(2)
                calls.append(log.stat().st_size)

    (holder := Thread(target=hold_the_device)).start()
    is_held.wait()
    rows = kbench.run(cases="tables/mixed.py", k="n/number=0", device="cpu", timeout=3)
    holder.join()
    assert list(zip(rows.status, rows.detail, strict=True)) == [("pass", "")]
    assert calls[0] == calls[1] < log.stat().st_size
