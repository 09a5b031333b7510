"""torch.compile and FlagGems as backends."""

import importlib.util
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from kbench import catalog, peers
from kbench.backends import BACKENDS
from kbench.results.reader import read_results
from kbench.runner.execute import Execution
from kbench.runner.messages import Setup
from kbench.runner.plan import make_plan
from kbench.selection import parse_selection
from kbench.spec import Op

from .support import kbench

TABLE = """
import torch
from kbench.spec import Op, sweep

def twice(x):
    return x * 2

OP = Op(twice, impls={"mine": twice}, sweeps=[sweep("plain", shape=[(64,)])])
"""


def test_compile_is_checked_and_timed_and_may_decline_a_call(tmp_path):
    cases = "transposed/33x65/fp32,out/33x65/fp32/stepped"
    done = kbench("run", "sub", "--backend", "compile", "-k", cases, "--out", "out.csv", cwd=tmp_path)
    rows = read_results(tmp_path / "out.csv").set_index("case")
    assert done.returncode == 0, done.stdout
    assert rows.time_us["transposed/33x65/fp32"] > 0
    assert set(rows.status) <= {"pass", "skip"}
    assert all("cannot make one graph" in detail for detail in rows.query("status == 'skip'").detail)


def test_compile_never_times_eager_code_in_its_name():
    def in_two_graphs(x):
        torch._dynamo.graph_break()
        return x + 1

    with pytest.raises(NotImplementedError, match="cannot make one graph"):
        peers.compiled(Op(in_two_graphs))(torch.ones(2))


@pytest.fixture
def with_flaggems(monkeypatch):
    """Runs a case on the CPU, with these functions in the place of the library."""

    def run(op, case, **functions):
        monkeypatch.setitem(sys.modules, "flag_gems", SimpleNamespace(__version__="5.0.2", **functions))
        table = catalog.tables()[op]
        setup = Setup(BACKENDS["flaggems"], "cpu", (table,), timed=False)
        outcome = Execution(table, setup, lambda stage: None).run(catalog.cases_of(table, ())[case])
        return outcome.status, outcome.detail

    return run


def test_flaggems_is_judged_like_a_users_kernel(with_flaggems):
    def right(a, b, *, alpha=1):
        return torch.sub(a, b, alpha=alpha).contiguous()

    assert with_flaggems("sub", "both/2x16x5x24/fp32/transposed", sub=right) == ("pass", "")
    assert with_flaggems("sub", "out/33x65/fp32", sub=right) == ("skip", "its signature has no out=")
    assert with_flaggems("sub", "contiguous/33x65/fp32", sub=torch.add)[0] == "fail"
    assert "FlagGems 5.0.2 has no searchsorted" in with_flaggems("searchsorted", "plain/1025/fp32/seq=100")[1]


def test_flaggems_stands_in_only_for_torchs_own_functions():
    def sub(a, b):
        return b - a

    references = [torch.sub, torch.Tensor.sub_, torch._is_all_true, sub]
    assert [BACKENDS["flaggems"].serves(Op(each)) for each in references] == [True, True, True, False]


@pytest.mark.gpu
@pytest.mark.skipif(not importlib.util.find_spec("flag_gems"), reason="FlagGems is not installed")
def test_the_real_flaggems_runs(tmp_path):
    cases = "contiguous/33x65/fp32,contiguous/4096/false=last"
    done = kbench("run", "--backend", "flaggems", "-k", cases, "--out", "out.csv", cwd=tmp_path)
    rows = read_results(tmp_path / "out.csv").query("time_us > 0")
    assert (done.returncode, set(rows.op)) == (0, {"sub", "sub_", "is_all_true"})


def test_peers_run_only_when_named():
    selection = parse_selection(ops=["sub"], suite="smoke")
    assert not any(batch.backend.peer for batch in make_plan(selection).batches)
    assert [batch.backend.peer for batch in make_plan(replace(selection, backends=("compile",))).batches] == [True]


@pytest.mark.parametrize("name", ["compile", "flaggems"])
def test_a_users_kernel_keeps_the_name_of_a_peer(name):
    for impl in (f"{name}=torch:sub", f"torch:{name}"):
        assert [each.name for each in parse_selection(ops=["sub"], impl=[impl], backend=[name]).impls] == [name]


def test_a_run_without_the_baselines_peer_misses_nothing(tmp_path):
    (tmp_path / "twice.py").write_text(TABLE)
    for file, backends in (("old.csv", ["--backend", "mine,compile"]), ("new.csv", [])):
        assert kbench("run", "--cases", "twice.py", *backends, "--no-time", "--out", file, cwd=tmp_path).returncode == 0
    assert set(read_results(tmp_path / "old.csv").backend) == {"mine", "compile"}
    assert kbench("compare", "old.csv", "new.csv", cwd=tmp_path).returncode == 0
