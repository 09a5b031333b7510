"""Checks of solutions share a device, and a timing has it to itself."""

import multiprocessing
from contextlib import nullcontext

import pytest

from kbench.timing import lock
from kbench.timing.rounds import no_turns
from tests.support.checks import CPU

FORK = multiprocessing.get_context("fork")


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts a process that reports its waits and holds the lock until it is told to go on."""

    def forget():
        lock._opened.cache_clear()

    def hold(is_timing, is_preemptible, parent):
        say = lambda waits: parent.send("waits") if waits else None  # noqa: E731
        with (
            lock.exclusive_use(CPU, no_turns, say) if is_timing else lock.shared_use(CPU, say),
            lock.preemptible(CPU, lambda: lock.take_share(CPU, say)) if is_preemptible else nullcontext(),
        ):
            parent.send("holds")
            while parent.recv() == "give way":
                parent.send(lock.is_holding_up_a_timing(CPU))
                lock.take_share(CPU, say)
                parent.send("holds")

    def call(is_timing, is_preemptible=False):
        ours, theirs = FORK.Pipe()
        processes.append(FORK.Process(target=hold, args=(is_timing, is_preemptible, theirs), daemon=True))
        processes[-1].start()
        theirs.close()
        return ours

    processes = []
    monkeypatch.setattr(lock, "_LOCK_FOLDER", str(tmp_path))
    forget()
    yield call
    for each in processes:
        each.kill()
    forget()


def test_checks_overlap_and_a_timing_waits_for_them_but_not_for_later_ones(start):
    first = start(False)
    assert first.recv() == "holds"
    second = start(False)
    assert second.recv() == "holds"
    timing = start(True)
    assert timing.recv() == "waits"
    later = start(False)
    assert later.recv() == "waits"
    first.send("end"), second.send("end")
    assert timing.recv() == "holds" and not later.poll(0.05)
    timing.send("end")
    assert later.recv() == "holds"


def test_a_long_check_can_give_way(start):
    check = start(False)
    assert check.recv() == "holds"
    timing = start(True)
    assert timing.recv() == "waits"
    check.send("give way")
    assert [check.recv(), check.recv(), timing.recv()] == [True, "waits", "holds"]
    timing.send("end")
    assert check.recv() == "holds"


def test_timings_that_wait_go_before_a_check_that_came_between_them(start):
    first = start(True)
    assert first.recv() == "holds"
    check = start(False)
    assert check.recv() == "waits"
    second = start(True)
    assert second.recv() == "waits"
    first.send("end")
    assert second.recv() == "holds" and not check.poll(0.05)
    second.send("end")
    assert check.recv() == "holds"


def test_a_preemptible_check_gives_way_in_the_middle_of_its_work(start):
    check = start(False, is_preemptible=True)
    assert check.recv() == "holds"
    timing = start(True)
    assert [timing.recv(), check.recv(), timing.recv()] == ["waits", "waits", "holds"]
