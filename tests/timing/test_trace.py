import statistics

import pytest
import torch

from kbench.model.outcome import Remark
from kbench.spec import Op, Tensor, sweep
from kbench.timing import cupti, rounds, trace
from kbench.timing.cupti import COPY, Activity
from kbench.timing.disturbance import GpuMonitor
from tests.support.checks import last_outcome, one_call

KERNEL = 10


def test_a_call_is_what_lies_between_the_marks_and_what_overlaps_counts_once():
    opening, closing = (Activity(COPY, size, 0, 0) for size in (trace._OPENING_BYTES, trace._CLOSING_BYTES))
    call = [Activity(KERNEL, 0, 1000, 3000), Activity(KERNEL, 0, 1500, 2000), Activity(COPY, 64, 2500, 4000)]
    flush, late = Activity(KERNEL, 0, 0, 900), Activity(KERNEL, trace._CLOSING_BYTES, 9000, 9500)
    calls = list(trace.between_marks([flush, opening, *call, closing, flush, opening, *call, late, closing]))
    assert [(len(each), trace.busy_us(each)) for each in calls] == [(3, 3.0), (4, 3.5)]


def test_with_no_cupti_there_is_a_reason(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)  # as on ROCm
    monkeypatch.setattr(cupti, "_library", cupti._library.__wrapped__)
    assert trace.trace(None, rounds.ALONE, GpuMonitor(None)) is Remark.NO_TRACER


def kernel_us(timing):
    return statistics.median(timing.trace.rounds.kernel)


NEG = Op(torch.neg, sweeps=[sweep("a", shape=[(2**20,)])])


@pytest.mark.gpu
def test_kernels_copies_and_memsets_count_on_every_stream_and_the_host_does_not():
    def roundabout(x):
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            copy = x.clone()
        side.synchronize()
        x[0].item()
        return -copy

    plain, other = (last_outcome(NEG, each, "cuda:0").timing for each in (torch.neg, roundabout))
    assert (plain.trace.launches, other.trace.launches, other.trace.control_launches) == (1, 3, 1)
    assert kernel_us(plain) < statistics.median(plain.calls.kernel)
    assert other.timer == "do_bench" and kernel_us(plain) < kernel_us(other) < statistics.median(other.calls.kernel)
    assert (plain.peak_bytes, other.peak_bytes, other.control_peak_bytes) == (2**22, 2**23, 2**22)


@pytest.mark.gpu
def test_a_backwards_forward_is_not_in_its_kernel_time():
    timing = last_outcome(
        one_call(torch.neg, Tensor((999,), "fp32", requires_grad=True)), lambda x: -x.clone(), "cuda:0"
    ).timing
    assert timing.trace.launches == timing.trace.control_launches == 1


@pytest.mark.gpu
@pytest.mark.slow
def test_another_profiler_keeps_its_trace(tmp_path):
    from tests.support.commands import run_apart

    (tmp_path / "watched.py").write_text(
        "import torch\nfrom kbench.spec import Op, sweep\nprofiles = []\n"
        "def neg(x):\n"
        "    if not profiles:\n"
        "        profiles.append(torch.autograd.profiler.profile(use_device='cuda', use_kineto=True).__enter__())\n"
        "    return -x\n"
        "A = Op(torch.neg, impls={'one': neg}, sweeps=[sweep('a', shape=[(8,), (9,)])])\n"
    )
    run = run_apart("run", "--cases", "watched.py", "--out", "a.csv", cwd=tmp_path)
    assert (run.returncode, run.stdout.count("another profiler is attached")) == (0, 1), run.stdout
