import os
import subprocess
import sys
from pathlib import Path

import pytest

from kbench.emulate.autotuners import steering
from tests.support.commands import ROOT


@pytest.mark.slow
def test_the_checks_of_parallel_compilation():
    pytest.importorskip("triton")
    command = [sys.executable, "-m", "pytest", "-q", str(Path(__file__).with_name("tuning_checks.py"))]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | {"TRITON_INTERPRET": "0"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("has_gpu", [False, True])
def test_on_a_gpu_a_kernel_that_imports_triton_in_its_first_call_is_steered_too(has_gpu, monkeypatch):
    steered = []
    monkeypatch.setattr("kbench.emulate.autotuners.is_autotuner_imported", lambda: False)
    monkeypatch.setattr("kbench.emulate.autotuners.steer", lambda choose: steered.append(choose) or steered.clear)
    monkeypatch.setattr("torch.cuda.is_initialized", lambda: has_gpu)
    with steering(print):
        assert bool(steered) == has_gpu
    assert not steered
