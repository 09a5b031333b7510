"""Two kernels in turn on one cache folder, each with a runner of its own, as in two workers."""

import ctypes
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch.overrides import TorchFunctionMode

from kbench.check.cache import Workspaces
from kbench.check.checker import Checker
from kbench.check.fixture import Fixture
from kbench.formats.implementations import TableKernel
from kbench.graph import Replay
from kbench.model.implementation import Rules
from kbench.model.workspace import CacheFolder
from kbench.spec import Op, Tensor, sweep
from tests.support.checks import CPU, DEVICES, TableInMemory, make_runner, one_call

X = Tensor((8, 16), "fp32")
LEARNT = replace(X, requires_grad=True)
SCALE = 2.0


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "cache").mkdir()
    return CacheFolder(tmp_path / "cache", 2**30)


@pytest.fixture
def judge(folder, tmp_path):
    """Returns the causes of a kernel's outcomes, and whether the reference was called for them."""

    def run(op, kernel, device="cpu", **settings):
        log, reference = str(tmp_path / "calls"), op.reference

        def logged(*args, **kwargs):
            os.close(os.open(log, os.O_CREAT))
            return reference(*args, **kwargs)

        Path(log).unlink(missing_ok=True)
        table = TableInMemory("op", Path("op.py"), replace(op, reference=logged, impls={"kernel": kernel}))
        runner = make_runner(TableKernel(table, "kernel"), device, timed=False, cache=folder, **settings)
        runner.has_passed = True
        causes = [runner.run(case).cause for case in op.cases().values()]
        return " ".join(each.value if each else "pass" for each in causes), Path(log).exists()

    return run


def refuse(x):
    raise IndexError("no")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "op",
    [
        one_call(lambda x: (x.neg().t(), 3, x.max(0)), X),
        one_call(lambda x: x[1:], replace(X, layout="padded")),
        one_call(lambda x, out: torch.neg(x, out=out), X, replace(X)),
        one_call(lambda x, y: y.mul_(2), X, X.view(lambda x: x[:4])),
        one_call(lambda x: x * 2, LEARNT),
        Op(refuse, sweeps=[sweep("a", shape=[4], raises=IndexError)]),
    ],
    ids=["several", "view", "out", "in place", "backward", "raises"],
)
def test_a_second_kernel_causes_no_call_of_the_reference(judge, op, device):
    passes = " ".join(["pass"] * len(op.cases()))
    assert [judge(op, op.reference, device) for _ in range(2)] == [(passes, True), (passes, False)]


def test_cached_results_show_the_same_faults(judge):
    in_place, copying = one_call(lambda x: x.neg_(), X), one_call(lambda x: x.clone(), X)
    judge(in_place, torch.Tensor.neg_), judge(copying, torch.clone)
    assert judge(in_place, lambda x: x.neg_().clone()) == ("wrong-form", False)
    assert judge(copying, lambda x: x) == ("aliased-result", False)


@pytest.mark.parametrize(
    "other",
    [replace(X, shape=(8, 15)), replace(X, layout="transposed"), replace(X, scale=2), replace(X, arrange=torch.abs)],
)
def test_a_case_with_the_same_id_and_other_inputs_is_computed(judge, other):
    judge(one_call(torch.neg, X), torch.neg)
    assert judge(one_call(torch.neg, other), torch.neg) == ("pass", True)


def test_another_seed_and_another_number_are_computed(judge):
    judge(one_call(torch.add, X, 1), torch.add)
    assert judge(one_call(torch.add, X, 2), torch.add) == ("pass", True)
    assert judge(one_call(torch.add, X, 1), torch.add, seed=1) == ("pass", True)


@pytest.mark.parametrize(
    "op",
    [
        one_call(lambda x: x.to_sparse(), X),
        one_call(lambda x, y: torch.neg(x, out=y.resize_(8, 16)), X, Tensor((128,), "fp32")),
        one_call(torch.rand_like, X, judge=lambda got, expected, x: True),
    ],
    ids=["sparse", "resized", "random"],
)
def test_a_call_that_cannot_be_repeated_from_a_file_is_made_again(judge, op):
    assert [judge(op, op.reference) for _ in range(2)] == [("pass", True)] * 2


def test_a_reference_that_reads_a_file_is_called_again(judge, tmp_path):
    file = str(tmp_path / "step")
    op = one_call(lambda x: x + int(Path(file).read_text()), X)
    for step in (1, 2):
        Path(file).write_text(str(step))
        assert judge(op, lambda x, step=step: x + step) == ("pass", True)


class Negating(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        return (torch.neg if func is torch.Tensor.cos else func)(*args, **(kwargs or {}))


@pytest.mark.filterwarnings("ignore:Warning only once")
@pytest.mark.parametrize("how", ["attribute", "mode", "library"])
def test_a_worker_that_has_patched_torch_leaves_nothing_for_the_next(judge, how):
    op = one_call(lambda x: x.cos(), X)
    with pytest.MonkeyPatch.context() as patch, Negating() if how == "mode" else torch.no_grad():
        if how == "attribute":
            patch.setattr(torch.Tensor, "cos", torch.Tensor.neg)
        if how == "library":
            (library := torch.library.Library("aten", "IMPL")).impl("cos", torch.neg, "CPU")
        with torch.enable_grad():
            assert judge(op, torch.neg) == ("pass", True)
        if how == "library":
            library._destroy()
    assert judge(op, torch.cos) == ("pass", True)


def test_a_kernel_that_assigns_the_references_global_leaves_nothing_for_the_next(judge, monkeypatch):
    def assigning(x):
        result = x * SCALE
        monkeypatch.setitem(globals(), "SCALE", 4.0)
        return result

    op = one_call(lambda x: x * SCALE, X)
    judge(op, assigning)
    monkeypatch.undo()
    assert judge(op, lambda x: x * 2) == ("pass", True)


def workspace_of(folder, kernel=torch.neg):
    op = one_call(torch.neg, X)
    fixture = Fixture(op, op.cases()["a"], kernel, CPU, 0, Rules(), workspaces=(shared := Workspaces(folder=folder)))
    inputs = fixture.values(0)
    return shared, inputs, shared.for_draw(op, fixture.case, inputs, CPU)


def test_a_tolerance_from_memory_that_a_kernel_has_overwritten_is_not_passed_on(folder):
    shared, inputs, workspace = workspace_of(folder)
    assert workspace.remember("first", lambda: "sound") == "sound"
    with shared.calling_kernel():
        ctypes.memset(inputs.args[0].data_ptr(), 0, 4)
    workspace.remember("second", lambda: "damaged")
    following = workspace_of(folder)[2]
    assert [following.remember(key, lambda: "computed") for key in ("first", "second")] == ["sound", "computed"]


@pytest.mark.parametrize(("bytes_per_s", "is_kept"), [(0, False), (1e30, True)])
def test_a_large_value_is_kept_only_if_that_is_quicker_than_computing_it(folder, monkeypatch, bytes_per_s, is_kept):
    monkeypatch.setattr("kbench.check.cache.workspaces._BYTES_PER_S", bytes_per_s)
    workspace_of(folder)[2].remember("large", lambda: torch.zeros(2**22 + 1))
    assert (workspace_of(folder)[2].remember("large", lambda: None) is not None) == is_kept


def test_destinations_are_found_once(folder, monkeypatch):
    op = one_call(lambda x, y: torch.neg(x, out=y), X, replace(X))
    for _ in range(2):
        fixture = Fixture(op, op.cases()["a"], op.reference, CPU, 0, Rules(), workspaces=Workspaces(folder=folder))
        fixture.set_up()
        assert fixture.destinations == ["argument 2"]
        monkeypatch.setattr("kbench.check.fixture.destinations", lambda *_: [])


def attention(q, k, v):
    return (q @ k.mT / 4).softmax(-1) @ v


def attention_in_fp32(q, k, v):
    return attention(q.float(), k.float(), v.float()).bfloat16()


ATTENTION = one_call(attention, *(Tensor((2, 24, 16), "bf16", requires_grad=True) for _ in "qkv"))


@pytest.fixture
def replays(monkeypatch):
    """Counts the replays of graphs, by the name of their class."""
    counts, run = Counter(), Replay.run
    monkeypatch.setattr(Replay, "run", lambda self, *args: counts.update([type(self).__name__]) or run(self, *args))
    return counts


@pytest.mark.parametrize("device", DEVICES)
def test_a_second_kernel_causes_no_replay(judge, replays, device):
    assert judge(ATTENTION, attention_in_fp32, device) == ("pass pass", True)
    assert replays.keys() > {"Replay"}
    replays.clear()
    assert judge(ATTENTION, attention_in_fp32, device) == ("pass pass", False)
    assert not replays


def test_the_draws_and_variants_of_a_case_share_one_recording():
    reports = []
    case, workspaces = ATTENTION.cases()["a/backward"], Workspaces(reports.append)
    Checker(Fixture(ATTENTION, case, attention_in_fp32, CPU, 0, Rules(), workspaces=workspaces)).check()
    assert (reports.count("recording the reference"), reports.count("the reference in float64")) == (1, 5)


def test_a_graph_refers_to_a_models_weights_and_holds_no_copy(judge, folder):
    weight = torch.randn(16, 2**14)
    op = one_call(lambda x: (x @ weight).amax(1), X)
    assert [judge(op, lambda x: (x.double() @ weight.double()).amax(1).float()) for _ in range(2)] == [
        ("pass", True),
        ("pass", False),
    ]
    assert max(each.stat().st_size for each in folder.path.iterdir()) < weight.nbytes


def test_each_piece_of_a_large_case_is_kept(judge, replays, monkeypatch):
    monkeypatch.setattr("kbench.numerics.elements.LARGE", 1024)
    monkeypatch.setattr("kbench.numerics.elements.WINDOW", 512)
    judge(ATTENTION, attention_in_fp32)
    assert replays["InFloat64"] > 7  # the draws and variants of the two cases
    replays.clear()
    assert (judge(ATTENTION, attention_in_fp32), replays) == (("pass pass", False), {})
