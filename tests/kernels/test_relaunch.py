"""The fast launch path asks of the driver exactly what Triton's own call does."""

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from kbench import kernels

from .ahead_of_time import compile_launches

triton = pytest.importorskip("triton")
internals = pytest.importorskip("kbench.kernels._shared.triton_internals")

STREAM, FUNCTION = 0x57, 0xF0
IS_KNOWN = tuple(map(int, triton.__version__.split(".")[:2])) <= internals.NEWEST


def compare_launches(library):
    """In a process of its own, as a driver cannot be unloaded."""
    from triton.backends.nvidia.driver import CudaDriver, CudaLauncher

    x = torch.zeros(3, 64, 64)
    ((compiled, programs, leading, fixed),) = compile_launches(x, x.mT, alpha=3)
    sys.setdlopenflags(os.RTLD_LAZY)  # the stand-in lacks most of the driver
    triton.runtime.driver.set_active(CudaDriver())
    compiled._run, compiled.module, compiled.function = CudaLauncher(compiled.src, compiled.metadata), 1, FUNCTION
    internals.current_stream, internals.is_only_gpu = lambda gpu: STREAM, lambda: True

    driver = ctypes.CDLL(library)
    count = compiled.asm["ptx"].count(".param .u64")
    ctypes.c_int.in_dll(driver, "parameter_count").value = count
    last = (ctypes.c_uint64 * (6 + count)).in_dll(driver, "last_launch")

    def asked(launch, *arguments, **options):
        ctypes.memset(last, 0, ctypes.sizeof(last))
        launch(*arguments, **options)
        return list(last)

    expected = asked(compiled[programs, 1, 1], *leading, *fixed, stream=STREAM)
    assert (expected[0], *expected[4:7]) == (programs, STREAM, FUNCTION, leading[0].data_ptr())
    direct = internals.relauncher(compiled, programs, 0, fixed)
    assert asked(direct, *leading) == expected
    assert asked(direct, *(each.data_ptr() for each in leading[:3]), leading[3]) == expected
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
        assert internals.relauncher(SimpleNamespace(run=launcher), 1, 0, ()) is None
    monkeypatch.setattr(triton, "__version__", "4.0.0")
    unknown = type("Compiled", (), {"run": property(lambda self: pytest.fail("its internals were read"))})
    assert internals.relauncher(unknown(), 1, 0, ()) is None


@pytest.mark.gpu
def test_the_public_call_gives_the_same_result(monkeypatch):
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
