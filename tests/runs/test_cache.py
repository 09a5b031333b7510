"""What a session keeps of a reference for the next kernel, seen from the outside."""

import signal
import tempfile
from pathlib import Path

import pytest

import kbench
from kbench.model.workspace import LEDGER
from tests.support import problems
from tests.support.commands import start_apart, wait_for

COUNTED = 'with open("calls", "a") as log: log.write("x")'
TABLE = f"""
import torch
from helper import scale
from kbench.spec import Op, sweep

def reference(x):
    {COUNTED}
    return (x * scale()).softmax(-1)

OP = Op(reference, sweeps=[sweep("a", shape=[(8, 64)], dtype=["bf16"], requires_grad=[True])])
"""
KERNELS = """
def right(x): return (x.float() * 2).softmax(-1).to(x.dtype)
def wrong(x): return (x * 2.2).softmax(-1)
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for name, text in {"t.py": TABLE, "helper.py": "def scale(): return 2", "a.py": KERNELS, "b.py": KERNELS}.items():
        Path(name).write_text(text)


@pytest.fixture
def session():
    with kbench.Session() as session:
        yield session


def run(session, impl, cases="t.py", **options):
    """Returns each row's status, margin and detail, and the number of calls of the reference."""
    Path("calls").write_text("")
    rows = session.run(cases=cases, impl=impl, no_time=True, **{"device": "cpu", **options})
    return list(zip(rows.status, rows.margin.fillna(-1), rows.detail, strict=True)), len(Path("calls").read_text())


def statuses(session, impl, **options):
    return {status for status, _, _ in run(session, impl, **options)[0]}


def folders():
    return list(Path().glob("kbench-references-*"))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_second_kernel_gets_the_same_verdicts_with_no_call_of_the_reference(session, device):
    for name, status in (("right", "pass"), ("wrong", "fail")):
        rows, _ = run(session, f"a.py:{name}", device=device)
        assert {row[0] for row in rows} == {status}
        assert run(session, f"b.py:{name}", device=device) == (rows, 0)


def test_two_kernels_in_one_run_cost_the_calls_of_one():
    rows, calls = run(kbench, "a.py:right")
    assert (run(kbench, ["a.py:right", "b.py:right"]), calls > 0) == ((rows * 2, calls), True)
    assert not folders()


def test_a_recurrence_is_shared_though_its_runs_are_batched(session):
    loop = "sum((x := x * scale() / 3 + 1) for _ in range(24))"
    Path("t.py").write_text(TABLE.replace("(x * scale()).softmax(-1)", loop))
    Path("a.py").write_text(
        f"from helper import scale\ndef g(x): return {loop}\ndef f(x): return g(x.float()).bfloat16()"
    )
    rows, _ = run(session, "a.py:f")
    assert (rows[0][0], run(session, "a.py:f")) == ("pass", (rows, 0))


def test_an_edit_behind_the_reference_is_seen_and_one_of_the_kernel_costs_nothing(session):
    rows, _ = run(session, "a.py:right")
    Path("a.py").write_text(f"# edited\n{KERNELS}")
    assert run(session, "a.py:right") == (rows, 0)
    Path("helper.py").write_text("def scale(): return 3")
    assert statuses(session, "a.py:right") == {"fail"}


@pytest.mark.parametrize(
    "patch", ["import helper, t; t.scale = lambda: 3", "import torch; torch.Tensor.softmax = torch.log_softmax"]
)
def test_a_kernels_file_that_changes_the_reference_spoils_no_other_verdict(session, patch):
    Path("b.py").write_text(f"{patch}\n{KERNELS}")
    run(session, "b.py:right")
    assert statuses(session, "a.py:right") == {"pass"}


def test_solutions_share_a_model_only_if_they_leave_it_the_same_weights(session):
    layers = "self.linear, self.norm = nn.Linear(dim, dim), nn.BatchNorm1d(dim)"
    forward = "return self.norm(self.linear(x).double().float())"
    problems.problem(Path("p.py"), f"{COUNTED}\nreturn self.norm(self.linear(x))", layers, sizes="batch_size=32\ndim=8")
    for name, more in (("one", ""), ("two", ""), ("more", "; self.extra = torch.ones(1)")):
        problems.solution(Path(f"{name}.py"), forward, layers + more)
    rows, _ = run(session, "one.py", cases="p.py")
    assert run(session, "two.py", cases="p.py") == (rows, 0)
    assert statuses(session, "more.py", cases="p.py") == {"pass"}  # its norm keeps the weights of one


def test_a_definitions_reference_is_shared(session):
    reference = f"def run(x, by):\n    {COUNTED}\n    return x[:, :8].exp() * by\n"
    problems.problem_folder(Path("scale"), reference=reference)
    problems.write(Path("mine.json"), problems.submission())
    first, second = (run(session, "mine.json", cases="scale") for _ in range(2))
    assert (first[0][0][0], first[1] > 0, second) == ("pass", True, (first[0], 0))


def test_nothing_is_kept_that_no_kernel_could_use(session):
    session.run("sub", impl=["torch:sub", "torch:subtract"], k="contiguous/33x65/fp32", device="cpu", no_time=True)
    session.expects_more_runs = False
    run(session, "a.py:right")
    assert not folders()


def test_a_session_deletes_its_own_folder_and_that_of_a_killed_one_but_no_other(session):
    run(session, "a.py:right")
    living = folders()
    problems.write(Path("kbench-references-killed", LEDGER), "")
    with kbench.Session() as other:
        run(other, "a.py:right")
    assert folders() == living != []


@pytest.mark.slow
def test_ctrl_c_deletes_the_folder(tmp_path):
    Path("b.py").write_text("import time\ndef hang(x):\n    open('hangs', 'w')\n    time.sleep(600)")
    arguments = "run", "--cases", "t.py", "--impl", "a.py:right", "--impl", "b.py:hang", "--no-time", "--device", "cpu"
    process = start_apart(*arguments, cwd=tmp_path, TMPDIR=str(tmp_path))
    wait_for(Path("hangs").exists, process)
    assert len(list(folders()[0].iterdir())) > 1
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert (process.returncode, folders()) == (130, [])
