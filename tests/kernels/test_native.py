"""Building and caching C++, and the C++'s own checks of its arguments."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import tvm_ffi

from kbench.kernels._shared import native, toolchain
from kbench.kernels._shared.build_cache import cache_dir
from kbench.kernels.sub import cpu

pytestmark = pytest.mark.skipif(toolchain.problem() is not None, reason=str(toolchain.problem()))

SOURCE = """
#include <tvm/ffi/c_api.h>
extern "C" int __tvm_ffi_run(void*, const TVMFFIAny*, int, TVMFFIAny* result) {
  result->type_index = kTVMFFIInt;
  result->v_int64 = 42;
  return 0;
}
"""


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("KBENCH_CACHE_DIR", str(tmp_path / "a cache"))
    (path := tmp_path / "answer.cpp").write_text(SOURCE)
    return path


def start_loader(source, **environment):
    script = (
        "import sys, pathlib; from kbench.kernels._shared import native; "
        "print(native.load_cpp(pathlib.Path(sys.argv[1]))())"
    )
    command = [sys.executable, "-c", script, source]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env={**os.environ, **environment})


@pytest.mark.slow
def test_racing_processes_build_once_and_a_cut_off_library_is_built_again(source, tmp_path):
    log, wrapper = tmp_path / "log", tmp_path / "cxx"
    wrapper.write_text(f'#!/bin/sh\necho "$@" >> "{log}"\nexec {toolchain.compiler()[0]} "$@"\n')
    wrapper.chmod(0o755)
    racers = [start_loader(source, CXX=str(wrapper)) for _ in range(2)]
    assert [racer.communicate()[0] for racer in racers] == ["42\n"] * 2
    assert log.read_text().count("-shared") == 1

    (library,) = cache_dir().glob("*.so")
    library.write_bytes(library.read_bytes()[:5000])
    assert start_loader(source, CXX=str(wrapper)).communicate()[0] == "42\n"
    assert log.read_text().count("-shared") == 2


def test_another_cpu_or_source_gets_another_library(source, monkeypatch):
    assert native.load_cpp(source)() == 42
    monkeypatch.setattr(toolchain, "cpu_identity", lambda: "an older CPU")
    assert native.load_cpp(source)() == 42
    source.write_text(SOURCE.replace("42", "43"))
    assert native.load_cpp(source)() == 43
    assert len(list(cache_dir().glob("*.so"))) == 3


def test_an_unusable_cache_only_costs_a_build(source, monkeypatch):
    monkeypatch.setenv("KBENCH_CACHE_DIR", str(source / "below a file"))
    assert native.load_cpp(source)() == 42


def test_builds_with_no_ninja_on_path_and_leaves_the_environment_alone(source, tmp_path, monkeypatch):
    (tools := tmp_path / "bin").mkdir()
    for tool in ("as", "ld"):
        (tools / tool).symlink_to(shutil.which(tool))
    monkeypatch.setenv("CXX", toolchain.compiler()[0])
    monkeypatch.setenv("PATH", str(tools))
    before = dict(os.environ)
    assert native.load_cpp(source)() == 42
    assert dict(os.environ) == before


def test_builds_when_tvm_ffi_lives_under_a_path_with_spaces(source, tmp_path, monkeypatch):
    (spaced := tmp_path / "My Project").symlink_to(Path(native.extension.find_include_path()).parent)
    monkeypatch.setattr(native.extension, "find_include_path", lambda: str(spaced / "include"))
    assert native.load_cpp(source)() == 42


@pytest.mark.parametrize(("compiler", "cause"), [("no-such-compiler", "not found"), ("false", "cannot build C++20")])
def test_a_missing_or_unfit_compiler_is_named(monkeypatch, compiler, cause):
    monkeypatch.setenv("CXX", compiler)
    assert cause in toolchain.problem()


@pytest.mark.slow
def test_importing_the_kernels_builds_and_loads_nothing():
    script = "import sys, kbench.kernels; print({'triton', 'tvm_ffi', 'kbench.spec'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("loop", "cause"),
    [
        ((8, 1, 9, 1, 1, 0, 1, 0, 1, 0), "leaves a tensor"),
        ((8, 1, 8, 1, 1, 0, 2, 0, 1, 0), "leaves a tensor"),
        ((8, 1, 8, 1, 1, 0, -1, 0, 1, 0), "leaves a tensor"),
        ((8, 1, 8, 1, 1, 0, 2**62, 0, 1, 0), "leaves a tensor"),
        ((2**20, 1, 8, 1, 1, 0, 1, 0, 1, 0), "tile too large"),
        ((8, 1, 8, 1, 1), "malformed"),
    ],
)
def test_the_cpp_refuses_a_loop_that_does_not_fit_its_tensors(loop, cause):
    out, x = torch.zeros(8), torch.ones(8)
    with pytest.raises(RuntimeError, match=cause):
        cpu.library()(1, tvm_ffi.Shape(loop), torch.float32, False, out, x, x, 1.0)
    assert not out.any()


def test_the_other_libraries_check_their_arguments_too():
    from kbench.kernels.is_all_true import cpu as is_all_true
    from kbench.kernels.searchsorted import cpu as searchsorted

    x, out, data = torch.ones(8), torch.zeros(8, dtype=torch.int64), torch.ones(8, dtype=torch.uint8)
    with pytest.raises(RuntimeError, match="leaves a tensor"):
        is_all_true.library()(1, tvm_ffi.Shape((8, 1, 9, 1, 1, 0)), data[0], data)
    for (*tensors, length), cause in [
        ((out[:7], x, x, None, 8), "sizes do not agree"),
        ((out, x, x, None, 9), "does not divide"),
        ((out, x, x.double(), None, 8), "differ in dtype"),
        ((out, x[::2], x, None, 4), "not contiguous"),
        ((x, x, x, None, 8), "int32 or int64"),
        ((out, x, x, out[:7], 8), "sorter does not fit"),
        ((out, x, 1.0, None, 8), "expected a tensor"),
        ((out, x, x, 8), "wrong number"),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            searchsorted.library()(1, length, False, False, *tensors)
    assert not out.any()


def test_a_user_with_no_home_has_no_cache(monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME", "KBENCH_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    with pytest.raises(NotADirectoryError):  # which only costs a build
        cache_dir().mkdir()
