"""Several devices at once, and one timing at a time on each."""

import fcntl
import os
import time
from collections import deque
from contextlib import closing
from threading import Barrier, Event, Timer

import psutil
import pytest
import torch

from kbench.cli.process import sigterm_interrupts
from kbench.results.writer import ResultWriter
from kbench.runner import sites
from kbench.runner.lanes import TryAgain, spread
from kbench.runner.plan_apart import plan_safely
from kbench.runner.run import Settings, run_plan
from kbench.runner.sweep import sweep
from kbench.selection import parse_devices, parse_selection
from kbench.timing.exclusive import _lock_of

from .conftest import verdicts


class FakeLane:
    def __init__(self, on_row=lambda key: None):
        self.on_row, self.keys, self.cancelled = on_row, [], Event()

    def wait_until_free(self):
        pass

    def row(self, key):
        self.keys.append(key)
        self.on_row(key)
        return key

    def cancel(self):
        self.cancelled.set()


def test_lanes_work_at_once_and_share_the_keys():
    keys, together = deque(range(30)), Barrier(3, timeout=30)
    lanes = [FakeLane(lambda key: together.wait()) for _ in range(3)]
    assert sorted(spread([(lane, keys) for lane in lanes])) == list(range(30))
    assert [len(lane.keys) for lane in lanes] == [10, 10, 10]


def test_a_key_that_is_handed_back_late_is_still_done():
    keys, lost = deque([0]), []

    def lose_once(key):
        if not lost:
            lost.append(time.sleep(0.3))
            raise TryAgain

    assert list(spread([(FakeLane(lose_once), keys), (FakeLane(lose_once), keys)])) == [0]


def test_an_error_in_one_lane_stops_the_others():
    stuck = FakeLane(lambda key: stuck.cancelled.wait())
    with pytest.raises(ZeroDivisionError):
        list(spread([(stuck, deque([0])), (FakeLane(lambda key: 1 / 0), deque([1]))]))
    assert stuck.cancelled.is_set()


def test_a_device_named_twice_gets_one_worker():
    assert parse_devices(["cuda", "CUDA:0,cuda:1"]) == ("cuda:0", "cuda:1")


@pytest.fixture
def two_devices(project, monkeypatch):
    """torch takes `cpu:0` and `cpu:1` for the CPU, which gives real workers two names to go by."""
    monkeypatch.chdir(project)
    monkeypatch.setattr(sites, "choose_device", str)
    settings = Settings(seed=0, timed=False, timeout_s=600)
    selection = parse_selection(cases=["tables/mixed.py"], device="cpu")
    with closing(sites.ThisMachine(selection, settings, ["cpu:0", "cpu:1"])) as site:
        yield site, settings


def test_each_device_has_a_worker_and_the_rows_are_the_same(two_devices, project, undisturbed, monkeypatch):
    monkeypatch.setenv("SWEEP_NAP_S", "0.005")
    (site, settings), rows = two_devices, []
    with closing(ResultWriter(project / "out.csv", "")) as writer:
        sweep(site, site.plan, settings, writer, rows, lambda done, doing: None)
    assert verdicts(project / "out.csv") == verdicts(undisturbed)
    assert {row.device for row in rows} == {"cpu:0", "cpu:1"}


def test_an_interrupt_ends_workers_that_hang(two_devices, project, monkeypatch):
    monkeypatch.setenv("SWEEP_NAP_S", "600")
    (site, settings), before = two_devices, set(psutil.Process().children())
    with (
        closing(ResultWriter(project / "out.csv", "")) as writer,
        sigterm_interrupts(),
        pytest.raises(KeyboardInterrupt),
    ):
        Timer(8, psutil.Process().terminate).start()
        sweep(site, site.plan, settings, writer, [], lambda done, doing: None)
    site.close()
    assert set(psutil.Process().children()) <= before


def test_timing_waits_for_the_device_and_that_is_no_timeout(project, monkeypatch):
    monkeypatch.chdir(project)
    monkeypatch.setenv("SWEEP_LOG", "log")
    plan = plan_safely(parse_selection(cases=["tables/mixed.py"], keyword=["n/number=0"], device="cpu"))
    lock, log, calls = os.dup(_lock_of(torch.device("cpu"))), project / "log", []

    def release():
        while not log.exists():
            time.sleep(0.05)
        for _ in range(2):
            time.sleep(2.5)
            calls.append(log.stat().st_size)
        fcntl.flock(lock, fcntl.LOCK_UN)

    fcntl.flock(lock, fcntl.LOCK_EX)
    (releaser := Timer(0, release)).start()
    (row,) = run_plan(plan, Settings(seed=0, timed=True, timeout_s=4), lambda doing: None)
    releaser.join()
    assert (row.status, row.detail) == ("pass", "")
    assert calls[0] == calls[1] < log.stat().st_size
