"""The CUDA sources, compiled with no toolkit and no GPU."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from kbench import kernels
from kbench.kernels._shared import nvrtc
from kbench.kernels._shared.build_cache import cache_dir
from kbench.kernels._shared.loop import collapse
from kbench.kernels._shared.plans import Memory, Signature
from kbench.kernels._shared.sizes import as_sizes
from kbench.kernels.add_constant import cuda as add_constant
from kbench.kernels.searchsorted import cuda as searchsorted

from .support import DTYPES
from .test_searchsorted_indices import search_plan

pytestmark = pytest.mark.skipif(nvrtc.problem() is not None, reason=str(nvrtc.problem()))

HOPPER = (9, 0)


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("KBENCH_CACHE_DIR", str(tmp_path / "a cache"))
    (path := tmp_path / "fill.cu").write_text("template <int N> __global__ void fill(int* out) { *out = N; }")
    return path


@pytest.mark.slow
def test_every_kernel_compiles():
    searches = [(1, 9, 100), (1, 100, 100), (1, 100, 2**31), (1, 1000, 2**24), (1, 10**5, 2**24)]
    of_searches = [
        search_plan(*sizes, dtype, right=index % 2) for index, dtype in enumerate(DTYPES) for sizes in searches
    ]
    signature = Signature((Memory(torch.int32, True),) * 2 + (None, None), torch.int32, torch.device("cuda"))
    loops = [
        collapse((2048, columns), [(columns, 1), (pitch, 1), (0, 0)])
        for columns in (5, 512, 513)
        for pitch in (0, columns)
    ]
    of_sums = [add_constant.plan(signature, as_sizes((-7, True, *loop.as_sizes()))) for loop in loops]
    for module, plans, kinds in ((searchsorted, of_searches, 6 * len(DTYPES)), (add_constant, of_sums, 5)):
        names = sorted({launch.kernel.name for plan in plans for launch in plan.launches})
        assert len(names) == kinds
        code, symbols = nvrtc.build(module.SOURCE, names, HOPPER)
        assert code.startswith(b"\x7fELF")
        assert [name for name in names if symbols[name].encode() not in code] == []


def test_a_build_is_kept_for_its_source_kernels_and_gpu_and_renewed_if_damaged(source, monkeypatch):
    first = nvrtc.build(source, ["fill<1>"], HOPPER)
    with monkeypatch.context() as patch:
        patch.setattr(nvrtc, "_compile", lambda *_: pytest.fail("it was compiled again"))
        assert nvrtc.build(source, ["fill<1>"], HOPPER) == first
    (entry,) = cache_dir().glob("*.cubin")
    entry.write_bytes(entry.read_bytes()[:100])
    assert nvrtc.build(source, ["fill<1>"], HOPPER) == first

    others = [nvrtc.build(source, ["fill<2>"], HOPPER), nvrtc.build(source, ["fill<1>"], (8, 0))]
    source.write_text(source.read_text().replace("= N", "= -N"))
    assert len({each.code for each in (first, *others, nvrtc.build(source, ["fill<1>"], HOPPER))}) == 4


def test_a_failure_has_the_compilers_words(source):
    with pytest.raises(RuntimeError, match="gpu-architecture"):
        nvrtc.build(source, ["fill<1>"], (1, 0))
    source.write_text("__global__ void fill() { missing(); }")
    with pytest.raises(RuntimeError, match=r"fill.cu\(1\).*missing"):
        nvrtc.build(source, ["fill"], HOPPER)


@pytest.mark.gpu
def test_the_cuda_backend_runs_with_no_compiler_in_sight(tmp_path):
    script = f"from {__name__} import use_the_cuda_backend as use; use()"
    hidden = {"PATH": str(tmp_path), "CUDA_HOME": str(tmp_path), "KBENCH_CACHE_DIR": str(tmp_path)}
    environment = {name: each for name, each in os.environ.items() if name not in ("CC", "CXX", "CUDA_PATH")} | hidden
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def use_the_cuda_backend():
    x = torch.arange(2**20, dtype=torch.int32, device="cuda")
    assert torch.equal(kernels.add_constant(x, 7, backend="cuda"), x + 7)
    assert torch.equal(kernels.searchsorted(x, x), x)
    assert torch.equal(kernels.searchsorted(x[:9], x[:9], sorter=x[:9].long()), x[:9])
    assert "triton" not in sys.modules


@pytest.mark.gpu
def test_a_new_thread_launches_though_it_has_no_context():
    x = torch.arange(64, dtype=torch.int32, device="cuda")
    kernels.add_constant(x, 7, out=(out := torch.empty_like(x)), backend="cuda").zero_()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(kernels.add_constant, x, 7, out=out, backend="cuda").result()
    assert torch.equal(out, x + 7)
