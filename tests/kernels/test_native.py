"""Building and caching C++."""

import os
import subprocess
import sys

import pytest

from kbench.kernels._shared import native, toolchain
from kbench.kernels._shared.build_cache import cache_dir

pytestmark = pytest.mark.skipif(toolchain.problem() is not None, reason=str(toolchain.problem()))

SOURCE = 'extern "C" int run() { return 42; }'


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("KBENCH_CACHE_DIR", str(tmp_path / "a cache"))
    (path := tmp_path / "answer.cpp").write_text(SOURCE)
    return path


def start_loader(source, **environment):
    script = (
        "import sys, pathlib; from kbench.kernels._shared import native; "
        "print(native.load(pathlib.Path(sys.argv[1]), []).run())"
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
    assert native.load(source, []).run() == 42
    monkeypatch.setattr(toolchain, "cpu_identity", lambda: "an older CPU")
    assert native.load(source, []).run() == 42
    source.write_text(SOURCE.replace("42", "43"))
    assert native.load(source, []).run() == 43
    assert len(list(cache_dir().glob("*.so"))) == 3


def test_an_unusable_cache_only_costs_a_build(source, monkeypatch):
    monkeypatch.setenv("KBENCH_CACHE_DIR", str(source / "below a file"))
    assert native.load(source, []).run() == 42


def test_builds_under_a_path_with_spaces(source, tmp_path):
    (spaced := tmp_path / "My Project").mkdir()
    assert native.load(source.rename(spaced / source.name), []).run() == 42


def test_a_failure_has_the_compilers_words(source):
    source.write_text("int run() { return missing; }")
    with pytest.raises(RuntimeError, match=r"(?s)answer.cpp.*missing"):
        native.load(source, [])
    assert native.load_against_torch(source) is None


@pytest.mark.parametrize(("compiler", "cause"), [("no-such-compiler", "not found"), ("false", "cannot build C++20")])
def test_a_missing_or_unfit_compiler_is_named(monkeypatch, compiler, cause):
    monkeypatch.setenv("CXX", compiler)
    assert cause in toolchain.problem()


@pytest.mark.slow
def test_importing_the_kernels_builds_and_loads_nothing():
    script = "import sys, kbench.kernels; print({'triton', 'cuda.bindings.nvrtc', 'kbench.spec'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_user_with_no_home_has_no_cache(monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME", "KBENCH_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    with pytest.raises(NotADirectoryError):  # which only costs a build
        cache_dir().mkdir()
