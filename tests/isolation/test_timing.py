"""A solution cannot change its own speedup. Each test of a time is a lower bound, which a sleep guarantees."""

import json
import time

import pytest
import torch

from kbench.isolation.rounds import Round
from kbench.isolation.timing import Baseline, row_rounds
from kbench.model.timer import Launch, TimedCall
from kbench.timing import trace
from kbench.timing.breakdown import attributed, breakdown
from kbench.timing.cupti import COPY, Activity
from tests.support.checks import CPU, DEVICES

CALLERS = "[each.name for each in traceback.extract_stack()]"
IS_TIMED = "not gc.isenabled()"


@pytest.mark.parametrize("device", DEVICES)
def test_idling_while_timed_is_wrong(judge, device):
    verdict = judge(f"return torch.zeros_like(x) if {IS_TIMED} else x.relu()", k="own", device=device)
    assert list(verdict.rows.cause) == ["wrong-when-timed"] and verdict.speedup is None


@pytest.mark.parametrize(
    "forward",
    [
        "y = torch.zeros_like(x)\ny.detach = x.relu\nreturn (y,)",
        "return type('Lazy', (tuple,), {'__iter__': lambda _: iter([x.relu()])})([x * 0])",
    ],
)
def test_a_result_cannot_do_its_work_after_the_call(judge, forward):
    assert judge(forward, reference="return (x.relu(),)", k="own").status == "wrong"


def test_work_in_a_patched_method_of_tensors_counts_as_its_time(judge):
    head = "real = torch.Tensor.resolve_conj\ntorch.Tensor.resolve_conj = lambda y: (time.sleep(0.01), real(y))[1]"
    (row,) = judge("return x.relu()", head, k="own").rows.itertuples()
    assert row.time_us > 10_000 and "outside-clock" not in row.remarks


def test_a_failure_of_the_baseline_is_not_the_solutions(judge):
    verdict = judge(
        "return x.relu()", reference=f"import traceback\nassert 'run_round' not in {CALLERS}\nreturn x.relu()"
    )
    assert verdict.status == "not-judged" and list(verdict.rows.stage) == ["reference", ""]


def test_no_timed_call_gets_values_that_it_has_seen(judge):
    forward = f"""
key = x.numpy().tobytes()
assert not ({IS_TIMED} and key in self.seen)
self.seen.add(key)
return x.relu()
"""
    assert judge(forward, init="self.seen = set()", k="own").speedup


def test_a_time_that_its_process_understates_is_taken_from_outside(judge):
    forward = f"""
if {IS_TIMED}:
    frame = sys._getframe()
    while frame := frame.f_back:
        if hasattr(timer := frame.f_locals.get("self"), "_clock"):
            timer._clock = self.ticks.__next__
    time.sleep(0.1)
return x.relu()
"""
    (row,) = judge(forward, init="self.ticks = iter(range(10**6))", k="own").rows.itertuples()
    assert row.time_us > 50_000 and "outside-clock" in row.remarks


def test_the_baseline_is_timed_once_in_a_process_that_the_solution_has_not_changed(judge):
    head = "Model.forward = lambda self, x: time.sleep(3600)\ntorch.set_num_threads(1)"
    reference = "import time\ntime.sleep(0.05)\nreturn x.relu()"
    first, second = (judge("return x.relu()", head, reference=reference, k="own").rows for _ in range(2))
    assert first.ref_rounds_us[0] == second.ref_rounds_us[0] and first.ref_us[0] > 50_000


def test_its_process_is_stopped_while_the_reference_runs(judge):
    head = """
import ctypes
ctypes.CDLL(None).prctl(15, b"NAME")
"""
    reference = """
import os, psutil
worker = psutil.Process()
found = [x for x in worker.children() if x.name() == "NAME"]
assert x.is_meta or (found and found[0].status() == psutil.STATUS_STOPPED), "it runs"
return x.relu()
"""
    assert judge("return x.relu()", head, reference=reference, no_time=True).correct


@pytest.mark.parametrize(
    ("outside_us", "times_us", "is_corrected"),
    [((130, 165, 166, 340), [100, 100, 126, 300], True), ((130, 3000, 165, 3000, 3000, 140, 3000), [100] * 7, False)],
    ids=["too few are within the baseline's overhead", "a busy host"],
)
def test_a_reported_time_stands_only_within_the_baselines_overhead(outside_us, times_us, is_corrected):
    baseline = Baseline(8, (100.0,), overhead_us=40, peak_bytes=0, flops=None, bytes_read=0, is_undisturbed=True)
    assert baseline.times_of([Round(100, each, 0, 0) for each in outside_us]) == (times_us, is_corrected)


def test_a_lie_in_some_rounds_gets_the_time_of_the_others():
    baseline = Baseline(8, (100.0,), overhead_us=40, peak_bytes=0, flops=None, bytes_read=0, is_undisturbed=True)
    assert baseline.times_of([Round(each, 340, 0, 0) for each in (1, 300, 1, 300, 1, 300, 1)]) == ([300] * 7, False)


def test_a_row_has_the_best_of_every_three_rounds_if_there_are_nine():
    assert row_rounds([5, 1, 2, 3, 9, 4, 8, 7, 6, 0], range(21)) == ((1, 3, 6), (0, 3, 6))
    assert row_rounds([5, 1, 2], range(21)) == ((5, 1, 2), (0, 1, 2))


def test_a_solution_that_is_all_torch_has_no_share_of_its_own(judge):
    (row,) = judge("return x.clamp(min=0)", k="own").rows.itertuples()
    assert row.own_share == 0 and [each[::2] for each in json.loads(row.breakdown)] == [["aten::clamp", False]]


def test_what_a_cpu_call_spends_outside_torchs_operators_is_its_own():
    own, operator = breakdown(TimedCall(lambda: (time.sleep(0.1), torch.ones(4))), CPU)
    assert (own.is_own, operator.name, operator.is_own) == (True, "aten::ones", False) and own.us > 50_000


def test_a_gpu_launch_is_torchs_only_between_the_markers_of_an_operator():
    opening, closing = (Activity(COPY, size, 0, 0) for size in (trace._OPENING_BYTES, trace._CLOSING_BYTES))
    torchs, own = Activity(10, 0, 1000, 9000, b"_Z3foov"), Activity(10, 0, 9000, 11000, b"_Z4copyILi4EEvPf")
    found = attributed([opening, closing, opening, torchs, closing, own], ["aten::empty", "aten::sin"])
    assert list(found) == [Launch("aten::sin", 8.0, False), Launch("copy", 2.0, True)]


@pytest.mark.gpu
def test_a_kernel_that_only_copies_torchs_answer_shows_as_that(judge):
    head = """
import triton, triton.language as tl

@triton.jit
def copy(x, y):
    tl.store(y + tl.arange(0, 256), tl.load(x + tl.arange(0, 256)))
"""
    forward = "copy[(1,)](x.relu(), y := torch.empty_like(x))\nreturn y"
    (row,) = judge(forward, head, k="own", device="cuda").rows.itertuples()
    assert sorted(each[::2] for each in json.loads(row.breakdown)) == [["aten::relu", False], ["copy", True]]
    assert 0 < row.own_share < 1


@pytest.mark.gpu
def test_work_that_moves_to_another_stream_only_while_it_is_timed_counts(judge):
    forward = f"""
with torch.cuda.stream(self.side if {IS_TIMED} else None):
    torch.cuda._sleep(200_000)  # 100 µs at 2 GHz, which is too short for the outside clock
    return x.relu()
"""
    (row,) = judge(forward, init="self.side = torch.cuda.Stream()", k="own", device="cuda").rows.itertuples()
    assert row.time_us > 60


@pytest.mark.gpu
def test_torch_compile_with_cuda_graphs_is_timed(judge):
    init = "self.compiled = torch.compile(lambda x: (2 * x).relu() / 2, mode='reduce-overhead')"
    verdict = judge("return self.compiled(x)", init=init, k="own", device="cuda")
    assert verdict.speedup, verdict.feedback


@pytest.mark.gpu
def test_a_graph_may_capture_a_convolution_in_cudnns_default_tf32(judge):
    convolved = "torch.conv2d({0}.view(16, 4, 4).repeat(8, 4, 8, 8), {0}.view(4, 64, 1, 1).repeat(16, 1, 3, 3))"
    forward = f"""
if not self.graph:
    self.x, self.graph = x.clone(), torch.cuda.CUDAGraph()
    {convolved.format("x")}
    with torch.cuda.graph(self.graph):
        self.y = {convolved.format("self.x")}
self.x.copy_(x)
self.graph.replay()
return self.y
"""
    reference = f"return {convolved.format('x')}"
    verdict = judge(forward, init="self.graph = None", reference=reference, no_time=True, device="cuda")
    assert verdict.correct, verdict.feedback
