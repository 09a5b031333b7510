"""What NVML reports, and what comes of it."""

import itertools
import os
import subprocess
import sys
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from kbench.model.timer import Turns
from kbench.results.reader import load_results
from kbench.runs.executors.process import WorkerProcess
from kbench.runs.worker.messages import Start
from kbench.timing import disturbance
from kbench.timing.disturbance import POWER_CAP, GpuMonitor, Sample
from kbench.timing.rounds import StoppingRule, alternate
from tests.support import commands, runs

CALM = Sample(1980)

ROUNDS = 7
PACE = StoppingRule(1, 99, 0, 0, in_turns=ROUNDS)


def timed(*samples):
    """Each measurement is its own number. The first sample comes before any round, and the last repeats."""
    monitor, numbers, turns = (
        GpuMonitor(itertools.chain(samples, itertools.repeat(samples[-1])).__next__),
        itertools.count(),
        [],
    )
    times = alternate(
        lambda side: next(numbers), "kernel", "control", PACE, Turns(lambda: turns.append(None), True), monitor
    )
    assert len(times.kernel) == len(times.control) == len(turns) - 1 == ROUNDS
    return times, monitor, next(numbers) // 2


@pytest.mark.parametrize("sample", [Sample(1980, ("heat",)), Sample(1500), Sample(1980, other_processes=1)])
def test_a_disturbed_round_is_measured_again(sample):
    times, monitor, taken = timed(CALM, CALM, sample, CALM)
    assert (times.kernel[:3], times.control[:3]) == ((0, 5, 6), (1, 4, 7))
    assert (monitor.disturbed, monitor.sm_mhz, taken) == ("", 1980, ROUNDS + 1)


def test_a_lasting_disturbance_marks_the_row_and_is_not_waited_out():
    _, monitor, taken = timed(CALM, Sample(1400, (POWER_CAP,), 2))
    assert (monitor.disturbed, monitor.sm_mhz) == ("throttled by power cap, 2 other processes on the GPU", 1400)
    assert taken == ROUNDS + 3


@pytest.mark.parametrize("samples", [[Sample(None)], [CALM, Sample(1965, (POWER_CAP,))], [Sample(345), CALM]])
def test_what_is_no_disturbance(samples):
    _, monitor, taken = timed(*samples)
    assert (monitor.disturbed, taken) == ("", ROUNDS)


def test_the_runs_own_processes_are_not_others():
    assert disturbance.count_other_processes(frozenset({os.getpid(), os.getppid()})) == 0
    assert disturbance.count_other_processes(frozenset({os.getpid(), os.getppid(), 2**22 + 1})) == 1
    assert disturbance.count_other_processes(frozenset({2**22 + 1})) == 0  # itself, by the host's number


def test_a_sessions_other_workers_are_its_own_and_the_callers_other_children_are_not(servers):
    with (
        closing(WorkerProcess(servers, Start("cpu"))) as worker,
        closing(WorkerProcess(servers, Start("cuda:0"))) as sibling,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child,
    ):
        ours = frozenset({os.getpid(), worker.call(os.getpid), sibling.call(os.getpid)})
        assert worker.call(partial(disturbance.count_other_processes, ours)) == 0
        assert worker.call(partial(disturbance.count_other_processes, ours | {child.pid})) == 1


def test_a_mig_instance_has_its_own_processes_and_its_cards_clock(monkeypatch):
    pynvml = pytest.importorskip("pynvml")

    def by_uuid(uuid):
        if uuid != "MIG-12ab":
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return "instance"

    answers = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetHandleByUUID": by_uuid,
        "nvmlDeviceGetDeviceHandleFromMigDeviceHandle": {"instance": "card"}.__getitem__,
        "nvmlDeviceGetCurrentClocksEventReasons": {"card": 0x20}.__getitem__,
        "nvmlDeviceGetComputeRunningProcesses": {"instance": []}.__getitem__,
        "nvmlDeviceGetClockInfo": lambda handle, clock: {"card": 1410}[handle],
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, answer)
    monkeypatch.setattr(torch.version, "hip", None)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: SimpleNamespace(uuid="12ab"))
    assert disturbance.nvml_sampler.__wrapped__(torch.device("cuda", 0))() == Sample(1410, ("heat",), 0)


def test_a_marked_row_is_no_regression_if_torch_suffered_too():
    slower = runs.scaled(runs.run(1), only={"c3"}, time_us=3, ref_us=2)
    assert runs.news(runs.judged(runs.run(0), slower)) == {"c3": "regressed"}
    comparison = runs.judged(runs.run(0), runs.changed(slower, disturbed="1 other process on the GPU"))
    assert (runs.news(comparison), comparison.fails) == ({"c3": "inconclusive"}, False)
    assert "new: 30 rows disturbed (1 other process on the GPU)." in comparison.notes


def test_an_idle_neighbour_hides_no_regression():
    slower = runs.changed(runs.scaled(runs.run(1), only={"c3"}, time_us=1.2), disturbed="1 other process on the GPU")
    assert runs.news(runs.judged(runs.run(0), slower)) == {"c3": "regressed"}


def test_another_clock_is_noted():
    comparison = runs.judged(runs.changed(runs.run(0), sm_mhz=1980), runs.changed(runs.run(1), sm_mhz=1410))
    assert "The GPU's clock differs (1,980 against 1,410 MHz)." in comparison.notes


@pytest.mark.gpu
def test_another_process_on_the_gpu_marks_the_row(tmp_path):
    if disturbance.nvml_sampler(torch.device("cuda", 0)) is None:
        pytest.skip("NVML does not know this GPU")
    script = "import torch; torch.zeros(1, device='cuda'); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        run = commands.run_here("run", "sub", "-k", "contiguous/1024x1024/bf16", "--out", "out.csv", cwd=tmp_path)
    (row,) = load_results(tmp_path / "out.csv").rows
    assert row.sm_mhz > 100
    assert "other process" in row.disturbed
    assert "1 row disturbed" in run.stdout
