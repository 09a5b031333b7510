"""Cases share a GPU's memory by slots."""

import multiprocessing

import pytest

from kbench.isolation.admission import admitted, slots_for
from kbench.timing import lock
from tests.support.checks import CPU

FORK = multiprocessing.get_context("fork")


@pytest.mark.parametrize(("gigabytes", "slots"), [(0, 1), (0.8, 1), (1, 2), (6.4, 8), (60, 8)])
def test_a_case_takes_slots_by_the_size_of_its_inputs(gigabytes, slots):
    assert slots_for(int(gigabytes * 1e9), 80 * 10**9) == slots


def test_a_case_waits_until_its_slots_are_free(tmp_path, monkeypatch):
    def hold(slots, parent):
        with admitted(CPU, slots, lambda waits: parent.send("waits") if waits else None):
            parent.send("holds")
            parent.recv()

    def start(slots):
        ours, theirs = FORK.Pipe()
        FORK.Process(target=hold, args=(slots, theirs), daemon=True).start()
        return ours, ours.recv()

    monkeypatch.setattr(lock, "_LOCK_FOLDER", str(tmp_path))
    (first, _), (second, _), (third, _) = started = [start(slots) for slots in (5, 2, 2)]
    assert [said for _, said in started] == ["holds", "holds", "waits"]
    second.send("end")
    assert third.recv() == "holds"
    first.send("end"), third.send("end")
