"""The stand-ins against the real thing."""

import pytest
import torch

import kbench
from kbench.model.progress import Progress
from kbench.runs.options import Options, parse_request

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(bool(torch.version.hip), reason="needs an NVIDIA GPU")]


def test_the_gpu_loads_the_kernels_that_inspect_describes():
    from benchmarks import registers

    rows = registers.inspect(["--suite", "smoke", "--dtype", "bf16,bool,int32"])
    assert sum(bool(row.kernels) for row in rows) > 30
    assert registers.disagreements(rows) == []


def test_after_compiling_ahead_a_run_compiles_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    request, session = parse_request(Options("sub", suite="smoke", dtype="bf16,fp32,int8", jobs=4)), kbench.Session()
    session.compile_ahead(session.plan(request.selection, request.settings), Progress())
    built = set(tmp_path.glob("*/*.cubin")), set(tmp_path.glob("*/__triton_launcher*"))
    assert set(session.run("sub", suite="smoke", dtype="bf16,fp32,int8", no_time=True, jobs=1).status) == {"pass"}
    assert built[0]
    assert (set(tmp_path.glob("*/*.cubin")), set(tmp_path.glob("*/__triton_launcher*"))) == built
