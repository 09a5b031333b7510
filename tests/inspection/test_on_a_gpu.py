"""The stand-ins against the real thing."""

from contextlib import closing

import pytest
import torch

from kbench.runner.compilers import compile_ahead
from kbench.runner.plan import make_plan
from kbench.runner.run import Settings, run_plan
from kbench.selection import parse_selection

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(bool(torch.version.hip), reason="needs an NVIDIA GPU")]


def test_the_gpu_loads_the_kernels_that_inspect_describes():
    from benchmarks import registers

    rows = registers.inspect(["--suite", "smoke", "--dtype", "bf16,bool,int32"])
    assert sum(bool(row.kernels) for row in rows) > 30
    assert registers.disagreements(rows) == []


def test_after_compiling_ahead_a_run_compiles_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    plan = make_plan(parse_selection(ops=["sub"], suite="smoke", dtype=["bf16,fp32,int8"]))
    settings = Settings(seed=0, timed=False, timeout_s=120, jobs=4)
    compile_ahead(plan, settings, lambda doing: None)
    built = set(tmp_path.glob("*/*.cubin")), set(tmp_path.glob("*/__triton_launcher*"))
    with closing(run_plan(plan, settings, lambda doing: None)) as rows:
        assert {row.status for row in rows} == {"pass"}
    assert built[0]
    assert (set(tmp_path.glob("*/*.cubin")), set(tmp_path.glob("*/__triton_launcher*"))) == built
