"""The fast path asks of the driver exactly what Triton's own call does."""

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from kbench import kernels
from kbench.kernels._shared.backends import Backends

from .ahead_of_time import SM_90, compile_kernel

triton = pytest.importorskip("triton")
internals = pytest.importorskip("kbench.kernels._compat.triton_internals")

FUNCTION = 0xF0
IS_KNOWN = tuple(map(int, triton.__version__.split(".")[:2])) <= internals.NEWEST


def compare_launches(library):
    """In a process of its own, as a driver cannot be unloaded."""
    from triton.backends.nvidia.driver import CudaDriver, CudaLauncher

    from kbench.kernels._shared import fast_path, plans, triton_host
    from kbench.kernels.sub import FAST_PATH, triton_plans

    sys.setdlopenflags(os.RTLD_LAZY)  # the stand-in lacks most of the driver
    triton.runtime.driver.set_active(CudaDriver())
    driver = ctypes.CDLL(library)
    count, last = ctypes.c_int.in_dll(driver, "parameter_count"), (ctypes.c_uint64 * 64).in_dll(driver, "last_launch")

    def through_triton(kernel, programs, device, values, *, threads):
        compiled = compile_kernel(kernel, values, threads, SM_90)
        compiled._run, compiled.module, compiled.function = CudaLauncher(compiled.src, compiled.metadata), 1, FUNCTION
        count.value = compiled.asm["ptx"].count(".param .u64")
        compiled[programs, 1, 1](*values, stream=0)
        return compiled

    def asked(*operands, **options):
        ctypes.memset(last, 0, ctypes.sizeof(last))
        kernels.sub(*operands, **options)
        return list(last)

    FAST_PATH.prepare("triton")
    triton_host.launch = through_triton
    Backends.choose = lambda *_: triton_plans
    memory = torch.zeros(2, 9999, dtype=torch.float64)
    first, second = (memory[:, : 3 * side * side].view(2, 3, side, side) for side in (33, 47))
    for operands in (lambda x: (x[0], x[0].mT), lambda x: (-0.3, x[0, :, 1:])):
        small, large = ((operands(x), {"out": x[1, :, -operands(x)[1].size(1) :]}) for x in (first, second))
        with mock.patch.object(FAST_PATH, "call", fast_path.decline):
            expected = asked(*large[0], **large[1], alpha=-1.7)
        assert expected[5:7] == [FUNCTION, large[1]["out"].data_ptr()]
        asked(*small[0], **small[1])
        with mock.patch.object(plans, "run", None):
            assert asked(*large[0], **large[1], alpha=-1.7) == expected
    os._exit(0)  # Triton would try to unload the module


@pytest.mark.skipif(not IS_KNOWN, reason="a later Triton takes the public call")
@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.slow
def test_the_driver_gets_the_same_launch(tmp_path):
    library, source = tmp_path / "libcuda.so.1", Path(__file__).with_name("stand_in_libcuda.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", source, "-o", library], check=True)
    (tmp_path / "libcuda.so").symlink_to(library)
    folders = dict.fromkeys(("TRITON_LIBCUDA_PATH", "LD_LIBRARY_PATH", "TRITON_CACHE_DIR"), str(tmp_path))
    script = f"from {__name__} import compare_launches; compare_launches({str(library)!r})"
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parents[2],
        env={**os.environ, **folders},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


def test_another_release_or_launcher_takes_the_public_call(monkeypatch):
    changed = type("CudaLauncher", (), {})
    for launcher in (changed(), SimpleNamespace()):
        assert internals.loaded_kernel(SimpleNamespace(run=launcher)) is None
    monkeypatch.setattr(triton, "__version__", "4.0.0")
    unknown = type("Compiled", (), {"run": property(lambda self: pytest.fail("its internals were read"))})
    assert internals.loaded_kernel(unknown()) is None


@pytest.mark.gpu
def test_the_public_call_gives_the_same_result(monkeypatch, new_plans):
    monkeypatch.setattr(triton, "__version__", "4.0.0")
    for scalar in (1, 2, 3):
        x = torch.randn(9000, device="cuda")
        assert torch.equal(kernels.sub(x, scalar), x - scalar)


@pytest.mark.gpu
def test_a_launch_hook_sees_repeated_calls_too():
    x, seen = torch.ones(8, device="cuda"), []
    kernels.sub(x, 1)
    triton.knobs.runtime.launch_enter_hook.add(seen.append)
    try:
        results = [kernels.sub(x, scalar) for scalar in (2, 3)]
    finally:
        triton.knobs.runtime.launch_enter_hook.remove(seen.append)
    assert (len(seen), [each[0].item() for each in results]) == (2, [-1, -2])
