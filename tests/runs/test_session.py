"""kbench from Python."""

import os
import py_compile
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
from pandas.testing import assert_frame_equal

import kbench
from kbench.results.schema import COLUMNS
from kbench.runs.executors.fork_server import ForkServers
from tests.support.commands import ROOT, wait_for

ONE_CASE = {"k": "contiguous/33x65/fp32", "device": "cpu", "no_time": True}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def session():
    with kbench.Session() as session:
        yield session


def verdict(session, impl="my.py:f"):
    (row,) = session.run("sub", impl=impl, **ONE_CASE).itertuples()
    return row.cause or row.status


def test_rows_have_the_files_columns_and_nothing_is_printed_or_written(capfd):
    rows = kbench.run("sub", impl="torch:sub", k="contiguous/33x65/fp32", device="cpu")
    assert tuple(rows) == COLUMNS
    (row,) = rows.itertuples()
    assert (row.status, row.cause, row.margin, len(row.rounds_us) >= 5, row.time_us > 0) == ("pass", "", 0, True, True)
    assert (capfd.readouterr(), list(Path().iterdir())) == (("", ""), [])


def test_a_file_that_was_asked_for_reads_back_as_the_same_rows(session):
    Path("my.py").write_text("def f(a, b): return a - b + (a.numel() == 15)")
    rows = session.run(
        "sub", impl="my.py:f", k="contiguous/15/,contiguous/16/", dtype="fp32", out=Path("a.csv"), shrink=5
    )
    assert sorted(rows.status) == ["fail", "pass"]
    assert_frame_equal(kbench.read_results(Path("a.csv")), rows, rtol=1e-4)
    assert [each.name for each in Path("a.repro").iterdir()] == ["sub_f_wrong_values.py"]


def test_options_take_pythons_own_values(session):
    options = {"dtype": [torch.bfloat16, "half"], "device": torch.device("cpu"), "k": "contiguous", "no_time": True}
    for shape, spelt in (((3, 4), {"3x4"}), (7, {"7"}), ([torch.Size([3, 4]), "5x6"], {"3x4", "5x6"})):
        rows = session.run("sub", backend="torch", shape=shape, **options)
        assert (set(rows["shape"]), set(rows.dtype)) == (spelt, {"bf16", "fp16"})


@pytest.mark.parametrize(
    ("ops", "options", "message"),
    [
        (["sbu"], {}, "did you mean sub?"),
        (["sub"], {"dtpye": "bf16"}, "unknown option 'dtpye'; did you mean dtype?"),
        (["sub"], {"keyword": "a"}, "did you mean k?"),
        (["sub"], {"dtype": 16}, "--dtype takes text, not int"),
        (["sub"], {"impl": torch.sub}, "name it as FILE.py:FUNCTION"),
        ([torch.sub], {}, "the operator takes text"),
        (["sub"], {"seed": "1"}, "--seed takes a number"),
        (["sub"], {"timeout": None}, "--timeout takes a positive number"),
        (["sub"], {"shape": (4, -1)}, "bad shape"),
        (["sub"], {"shard": (1, 2)}, "--shard takes I/N"),
        (["sub"], {"out": "no/such.csv"}, "there is no directory no"),
        (["sub"], {"shrink": 5}, "needs out"),
        (["sub"], {"k": "no such case"}, "no case matches"),
        (["sub"], {"impl": "exits.py:f"}, "SystemExit: 3"),
        (["sub"], {"impl": "dies.py:f"}, "exited while importing"),
    ],
)
def test_bad_usage_raises_one_exception_and_the_session_goes_on(session, ops, options, message):
    Path("exits.py").write_text("raise SystemExit(3)")
    Path("dies.py").write_text("import os; os._exit(3)")
    with pytest.raises(kbench.UsageError, match=message):
        session.run(*ops, **options)
    if "impl" in options:
        assert verdict(session, "torch:sub") == "pass"


@pytest.mark.parametrize("file", ["none.csv", 3])
def test_a_file_that_cannot_be_read_raises_the_same(file):
    with pytest.raises(kbench.UsageError):
        kbench.read_results(file)


@pytest.mark.parametrize(
    "importer", ["from helper import f", "def f(a, b):\n    import helper\n    return helper.f(a, b)"]
)
def test_an_edit_is_seen_though_its_size_and_time_match_old_bytecode(session, importer):
    Path("my.py").write_text(importer)
    (helper := Path("helper.py")).write_text("def f(a, b): return a - b")
    py_compile.compile(str(helper), invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    assert verdict(session) == "pass"
    before = helper.stat()
    helper.write_text("def f(a, b): return a + b")
    os.utime(helper, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert verdict(session) == "wrong-values"


def test_a_rebuilt_library_and_an_edited_table_are_seen(session):
    def statuses(step, lengths):
        Path("step.c").write_text(f"int step(void) {{ return {step}; }}")
        subprocess.run(["cc", "-shared", "step.c", "-o", "step.so"], check=True)
        Path("t.py").write_text(
            "import ctypes\nfrom kbench.spec import Op, sweep\nstep = ctypes.CDLL('./step.so').step\n"
            f"OP = Op(lambda x: x + 1, impls={{'c': lambda x: x + step()}}, sweeps=[sweep('a', shape={lengths})])"
        )
        return list(session.run(cases="t.py", no_time=True).status)

    assert statuses(1, [4]) == ["pass"]
    assert statuses(2, [4, 5]) == ["fail", "fail"]


def test_no_run_and_no_kernel_inherits_what_another_did_to_torch(session):
    Path("vandal.py").write_text("import torch\ntorch.Tensor.__sub__ = torch.Tensor.__add__\ndef g(a, b): return a - b")
    Path("my.py").write_text("def f(a, b): return a - b")
    assert list(session.run("sub", impl=["my.py:f", "vandal.py:g"], **ONE_CASE).status) == ["pass", "fail"]
    assert [verdict(session, "vandal.py:g"), verdict(session)] == ["wrong-values", "pass"]


def test_each_run_has_the_callers_folder_and_environment(session, monkeypatch):
    for name in ("one", "two"):
        Path(name).mkdir()
        Path(name, "my.py").write_text(
            "import os\ndef f(a, b): raise NotImplementedError(os.environ['WHO'] + __file__)"
        )
        monkeypatch.chdir(name)
        monkeypatch.setenv("WHO", name)
        assert session.run("sub", impl="my.py:f", **ONE_CASE).detail[0] == f"not implemented: {name}{Path.cwd()}/my.py"


def test_a_process_that_a_kernel_started_ends_with_the_run(session):
    Path("my.py").write_text(
        "import subprocess\nchild = subprocess.Popen(['sleep', '600'])\n"
        "def f(a, b): raise NotImplementedError(child.pid)"
    )
    child = int(session.run("sub", impl="my.py:f", **ONE_CASE).detail[0].split()[-1])
    wait_for(lambda: not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE)


def test_a_kernel_that_exits_has_the_last_word(session):
    Path("my.py").write_text("def f(a, b): raise SystemExit('my last words')")
    detail = session.run("sub", impl="my.py:f", **ONE_CASE).detail[0]
    assert detail == "the worker exited with status 1 while running the kernel: my last words"


@pytest.mark.slow
def test_a_session_imports_torch_once_outlives_its_server_and_leaves_no_process(monkeypatch):
    monkeypatch.setattr("kbench.runs.session.ForkServers", ForkServers)
    Path("my.py").write_text("import os\ndef f(a, b): raise NotImplementedError(os.getppid())")

    def server():
        return psutil.Process(int(session.run("sub", impl="my.py:f", **ONE_CASE).detail[0].split()[-1]))

    with kbench.Session() as session:
        first = server()
        assert server() == first
        first.kill()
        wait_for(lambda: first.status() == psutil.STATUS_ZOMBIE)
        second = server()
    assert not (first.is_running() or second.is_running())


@pytest.mark.slow
def test_the_callers_process_never_imports_torch():
    script = (
        "import sys, kbench; assert not {'torch', 'pandas'} & set(sys.modules)\n"
        f"assert list(kbench.run('sub', impl='torch:sub', **{ONE_CASE}).status) == ['pass']\n"
        "assert 'torch' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
