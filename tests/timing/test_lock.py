"""Checks of solutions share a device, and a timing has it to itself."""

import multiprocessing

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

    def hold(is_timing, parent):
        say = lambda waits: parent.send("waits") if waits else None  # noqa: E731
        with lock.exclusive_use(CPU, no_turns, say) if is_timing else lock.shared_use(CPU, say):
            parent.send("holds")
            while parent.recv() == "give way":
                parent.send(lock.is_holding_up_a_timing(CPU))
                lock.take_share(CPU, say)
                parent.send("holds")

    def call(is_timing):
        ours, theirs = FORK.Pipe()
        processes.append(FORK.Process(target=hold, args=(is_timing, theirs), daemon=True))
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
