import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import triton
import triton.language as tl

from kbench.emulate import recording
from kbench.model.outcome import Cause, Remark
from kbench.model.stops import Skipped, WrongResult
from kbench.testing import assert_matches


@triton.jit
def negate(x, out, n):
    at = tl.arange(0, 8)
    tl.store(out + at, -tl.load(x + at, at < n), at < 4)


def launch(x=None, reads=4):
    x = torch.ones(4) if x is None else x
    negate[(1,)](x, out := torch.empty_like(x), reads)
    return out


def in_a_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_a_report_has_only_the_launches_of_its_block():
    with recording() as first:
        launch(torch.ones(4, dtype=torch.bfloat16))
    with recording(stops_at_fault=False) as second:
        launch(reads=5)
        launch(reads=5)
    assert (first.launches, first.faults, first.remarks) == (1, [], (Remark.INTERPRETED_BF16,))
    assert (second.launches, len(second.faults), second.remarks) == (2, 1, (Remark.INTERPRETED,))


def test_a_refused_launch_is_reported_and_does_not_run():
    with recording(lambda: Skipped(Cause.NEEDS_GPU)) as report, pytest.raises(Skipped):
        launch()
    assert (report.launched, report.launches, report.skip.cause) == (True, 0, Cause.NEEDS_GPU)


@pytest.mark.parametrize("call", [lambda function: function(), in_a_thread], ids=["same thread", "another thread"])
def test_an_enclosing_recording_gets_the_faults_of_assert_matches_and_keeps_its_options(call):
    with recording(stops_at_fault=False) as outer:
        with pytest.raises(AssertionError, match="reads out of bounds"):
            call(lambda: assert_matches(lambda x: launch(x, reads=5), torch.neg, (torch.ones(4),)))
        assert [each.kind for each in outer.faults] == [Cause.STRAY_READ]
        call(lambda: assert_matches(launch, torch.neg, (torch.ones(4),)))
        launch(reads=5)


def test_a_thread_with_no_recording_uses_the_innermost():
    with recording() as report, pytest.raises(WrongResult):
        in_a_thread(lambda: launch(reads=5))
    assert len(report.faults) == 1


def test_a_launch_stays_out_of_a_recording_that_another_thread_opened_inside_its_own():
    barrier = threading.Barrier(2, timeout=60)

    def record_nothing():
        with recording() as report:
            barrier.wait()
            barrier.wait()
        return report

    with recording(stops_at_fault=False) as outer, ThreadPoolExecutor(1) as pool:
        inner = pool.submit(record_nothing)
        barrier.wait()
        launch(reads=5)
        barrier.wait()
    assert outer.faults and not inner.result().launched
