"""Reads hardware counters by running cases once more under Nsight Compute. `counted.py` is the program that it runs."""

import csv
import os
import pickle
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

from ..model.job import Job
from ..model.text import one_line

LOAD_EFFICIENCY = "load efficiency"
_METRICS = {  # all in per cent
    "dram__throughput.avg.pct_of_peak_sustained_elapsed": "DRAM",
    "sm__throughput.avg.pct_of_peak_sustained_elapsed": "SM",
    "lts__t_sector_hit_rate.pct": "L2 hits",
    "sm__warps_active.avg.pct_of_peak_sustained_active": "achieved occupancy",
    "smsp__sass_average_data_bytes_per_sector_mem_global_op_ld.pct": LOAD_EFFICIENCY,
}
_SEPARATOR = "spin_kernel"  # which `counted.py` launches before each case

Counters = list[dict[str, float]]  # for each kernel of a call


def read_counters(jobs: Sequence[Job]) -> list[Counters] | str:
    """Returns the counters of each job, which share an implementation, or else the reason why there are none."""
    if not (ncu := shutil.which("ncu")):
        return "ncu, which is NVIDIA's Nsight Compute, is not on the PATH"
    options = ["--csv", "--profile-from-start=off", "--clock-control=none", f"--metrics={','.join(_METRICS)}"]
    command = [ncu, *options, sys.executable, "-m", "kbench.profile.counted"]
    pipe, environment = subprocess.PIPE, {**os.environ, "LC_ALL": "C"}
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, env=environment, start_new_session=True
    ) as run:
        try:
            output = run.communicate(pickle.dumps(jobs), len(jobs) * jobs[0].settings.timeout_s)[0]
        except subprocess.TimeoutExpired:
            return "ncu took longer than --timeout"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(run.pid, signal.SIGKILL)
    return parse(output.decode(errors="replace"), len(jobs))


def parse(output: str, cases: int) -> list[Counters] | str:
    """Parses ncu's CSV, which has a line for each metric of each kernel, among other output."""
    lines = output.splitlines()
    kernels: dict[str, tuple[str, dict[str, float]]] = {}
    for row in csv.DictReader(each for each in lines if each.startswith('"')):
        _, counters = kernels.setdefault(row["ID"], (row["Kernel Name"], {}))
        with suppress(KeyError, ValueError):  # as for "n/a"
            counters[_METRICS[row["Metric Name"]]] = float(row["Metric Value"].replace(",", ""))
    found: list[Counters] = []
    for name, counters in kernels.values():
        if _SEPARATOR in name:
            found.append([])
        elif found:
            found[-1].append(counters)
    if len(found) == cases:
        return found
    if "ERR_NVGPUCTRPERM" in output:
        return "the driver lets only administrators read them (ERR_NVGPUCTRPERM)"
    problem = next((each for each in lines if each.startswith("==ERROR==")), lines[-1] if lines else "no output")
    return f"ncu failed: {one_line(problem.removeprefix('==ERROR=='), 160)}"
