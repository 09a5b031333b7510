"""torch.compile and FlagGems as backends."""

import importlib.util
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch

import kbench
from kbench.formats.peers import FlagGems, TorchCompile, peers_of
from kbench.formats.tables import BuiltInTable
from kbench.model.detail import describe
from kbench.model.job import Settings
from kbench.model.op import Op, Table
from kbench.runs.options import Options, parse_selection
from kbench.runs.plan.planner import make_plan
from tests.support import runs
from tests.support.checks import make_runner

GRAPH_BREAK = """
import torch
from kbench.spec import Op, sweep

def twice(x):
    if len(x) == 5:
        torch._dynamo.graph_break()
    return x * 2

OP = Op(twice, sweeps=[sweep("plain", shape=[64, 5])])
"""


@dataclass(frozen=True)
class GivenTable(Table):
    reference: object

    def load(self):
        return Op(self.reference)


@pytest.mark.slow
def test_compile_is_checked_and_timed_and_never_times_eager_code_in_its_name(tmp_path):
    (tmp_path / "twice.py").write_text(GRAPH_BREAK)
    whole, broken = kbench.run(cases=tmp_path / "twice.py", backend="compile").itertuples()
    assert (whole.status, whole.time_us > 0) == ("pass", True)
    assert (broken.status, broken.cause) == ("skip", "not-implemented")
    assert "cannot make one graph" in broken.detail


@pytest.fixture
def with_flaggems(monkeypatch):
    """Runs a case on the CPU, with these functions in the place of the library."""

    def run(op, case, **functions):
        monkeypatch.setitem(sys.modules, "flag_gems", SimpleNamespace(__version__="5.0.2", **functions))
        table = BuiltInTable(op)
        outcome = make_runner(FlagGems(table, "flaggems"), timed=False).run(table.cases()[case])
        return outcome.status, describe(outcome)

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
    offered = [[peer.name for peer in peers_of(GivenTable("op", each))] for each in references]
    assert ["flaggems" in names for names in offered] == [True, True, True, False]


@pytest.mark.gpu
@pytest.mark.skipif(not importlib.util.find_spec("flag_gems"), reason="FlagGems is not installed")
def test_the_real_flaggems_runs():
    rows = kbench.run(backend="flaggems", k="contiguous/33x65/fp32,contiguous/4096/false=last")
    assert not set(rows.status) & {"fail", "error"}
    assert set(rows.query("time_us > 0").op) == {"sub", "sub_", "is_all_true"}


def test_peers_run_only_when_named():
    def kinds(**options):
        plan = make_plan(parse_selection(Options("sub", suite="smoke", **options)), Settings(), "cpu")
        return {type(job.implementation) for job in plan.jobs}

    assert TorchCompile not in kinds()
    assert kinds(backend="compile") == {TorchCompile}


@pytest.mark.parametrize("name", ["compile", "flaggems"])
def test_a_users_kernel_keeps_the_name_of_a_peer(name):
    for impl in (f"{name}=torch:sub", f"torch:{name}"):
        assert [each.name for each in parse_selection(Options("sub", impl=impl, backend=name)).impls] == [name]


@pytest.mark.parametrize(("lost", "fails"), [("compile", False), ("other", True)])
def test_a_run_without_the_baselines_peer_misses_nothing(lost, fails):
    def rows(backends, selection):
        one = runs.run(0, cases=1, op="twice", selection=selection)
        return [row for backend in backends for row in runs.changed(one, backend=backend)]

    base = rows(["mine", lost], f'{{"backends":["mine","{lost}"],"cases":["twice.py"]}}')
    assert runs.judged(base, rows(["mine"], '{"cases":["twice.py"]}')).fails is fails
