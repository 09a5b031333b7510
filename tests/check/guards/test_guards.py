"""Every kernel of wrong.py fails with the right diagnosis, and every one of right.py passes."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.commands import ROOT

pytest.importorskip("triton")

from .driver import has_script, runs_on
from .right import RIGHT
from .wrong import WRONG

pytestmark = pytest.mark.slow


def on_each_device(kernels):
    return [
        pytest.param(device, name, marks=[pytest.mark.gpu] * (device == "cuda:0"))
        for device in ("cpu", "cuda:0")
        for name, (_, _, needs) in kernels.items()
        if runs_on(device[:4], needs)
    ]


@pytest.fixture(scope="module")
def reports(device):
    def drive(which):
        command = [sys.executable, "-m", "tests.check.guards.driver", which, device]
        done = subprocess.run(
            command, cwd=ROOT, env=os.environ | {"OMP_NUM_THREADS": "1"}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return list(map(json.loads, done.stdout.splitlines()))

    with ThreadPoolExecutor(2 if device == "cpu" else 1) as pool:
        return {each["name"]: each for part in pool.map(drive, ["wrong", "right"]) for each in part}


@pytest.mark.parametrize(("device", "name"), on_each_device(WRONG), scope="module")
def test_a_wrong_kernel_gets_its_diagnosis_and_a_script_that_fails_until_it_is_fixed(reports, name):
    report, cause = reports[name], WRONG[name][1]
    assert report.get("cause") == cause, report
    if has_script(name, cause):
        assert (report["script fails"], report["fixed fails"]) == (True, False), report


@pytest.mark.parametrize(("device", "name"), on_each_device(RIGHT), scope="module")
def test_a_right_kernel_passes(reports, name):
    assert set(reports[name]["statuses"]) - {"skip"} == {"pass"}, reports[name]


@pytest.mark.parametrize(
    ("device", "name", "call"),
    [
        ("cpu", "triton_no_tail", "(fp16[1x1], fp16[1x1])"),
        ("cpu", "swallows_alpha", "(fp16[1x1], fp16[1x1], alpha=3)"),
        ("cpu", "flushes_subnormals", "(fp16[1x1], fp16[1x1])"),  # one element in 23,040 is to blame
        ("cpu", "zeros_where_any_atol_would_pass_them", "(fp16[1x1001])"),
        ("cpu", "clears_the_gaps_in_out", "(bf16[2x1], bf16[2x1], out=bf16[2x1] stepped)"),
    ],
    scope="module",
)
def test_a_failure_shrinks_to_the_least_call_that_shows_it(reports, name, call):
    assert reports[name]["call"] == call
