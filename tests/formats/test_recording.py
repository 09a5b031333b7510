"""kbench.record: what it sees, what it leaves behind, and the tables that it saves."""

import enum
import functools
import gc
import inspect
import math
import runpy
import subprocess
import sys
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import kbench
from kbench.calls.inputs import make_inputs
from tests.support.checks import CPU, outcomes


class Side(enum.Enum):
    LEFT = 1


def anything(*args, **kwargs):
    return None


def scaled(x, by=2, *, shift=0):
    return x * by + shift


def offset_by(amount):
    return functools.wraps(scaled)(lambda x: x + amount)


class Norm(nn.Module):
    def __init__(self, size, eps):
        super().__init__()
        self.weight, self.eps, self.secret = nn.Parameter(torch.ones(size)), eps, "unread"

    def forward(self, x):
        return self.weight * self.normalised(x)

    def normalised(self, x):
        return x * (x.square().mean(-1, keepdim=True) + self.eps).rsqrt()


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x


class Triple(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return 3 * x

    @staticmethod
    def setup_context(ctx, inputs, output):
        assert not torch.is_grad_enabled()


class AlsoDouble(Double):
    pass


RELU = nn.ReLU6()
IDENTITY = nn.Identity()


@pytest.fixture
def saved(tmp_path):
    """Records `run` and returns the table's operator. The table is tmp_path/recorded.py."""

    def save(function, run, **options):
        with kbench.record(function) as calls:
            run()
        calls.save(tmp_path / "recorded.py", **options)
        return runpy.run_path(str(tmp_path / "recorded.py"))["OP"]

    return save


@pytest.fixture
def remade(saved):
    """The arguments that kbench makes for the one case that these calls give."""

    def remake(*calls, seed=0, **kwargs):
        (case,) = saved(anything, lambda: [anything(*args, **kwargs) for args in calls]).listed()
        return make_inputs(case, CPU, seed)

    return remake


def statuses(op):
    return {name: each.status for name, each in outcomes(op, op.reference).items()}


X = torch.randn(4, 8)


def test_packed_fp4_and_its_scales_are_recorded(remade):
    stored = torch.zeros(4, 8, dtype=torch.uint8)
    given = stored.view(torch.float4_e2m1fn_x2).T, stored.view(torch.float8_e8m0fnu)[:, :3]
    for made, real in zip(remade(given).args, given, strict=True):
        assert (made.dtype, made.shape, made.stride()) == (real.dtype, real.shape, real.stride())


SEES_INSIDE = pytest.mark.skipif(not hasattr(torch.overrides, "redispatch_function"), reason="torch is too old")


@pytest.mark.parametrize(
    ("function", "run", "total"),
    [
        (F.linear, lambda: nn.Linear(8, 3)(X), 1),
        (F.silu, lambda: nn.SiLU()(X), 1),
        (torch.matmul, lambda: (X @ X.T, torch.matmul(X, X.T), X.matmul(X.T)), 3),
        pytest.param(torch.softmax, lambda: F.softmax(X, -1), 1, marks=SEES_INSIDE),
        (torch.where, lambda: (torch.where(X > 0, X, 0), X.where(X > 0, 0)), 1),
        (torch.Tensor.__matmul__, lambda: X @ X.T, 1),
        (torch.Tensor.mean, lambda: X.mean(-1), 1),
        (torch.Tensor.split, lambda: X.split([3, 5], 1), 1),
        (torch.linalg.vector_norm, lambda: torch.linalg.vector_norm(X), 1),
        (torch.ops.aten.mm, lambda: (F.linear(X, X), torch.ops.aten.mm(X, X.T)), 2),
        (torch.ops.aten.matmul.default, lambda: torch.ops.aten.matmul.default(X, X.T), 1),
        (scaled, functools.partial(scaled, X, shift=1), 1),
        (Double.apply, lambda: (Double.apply(X), AlsoDouble.apply(X)), 1),
        (Triple.apply, functools.partial(Triple.apply, X), 1),
        (Norm, lambda: (Norm(8, 0.1)(X), Norm(8, 0.2)(X)), 2),
        (Norm.normalised, lambda: Norm(8, 0.1)(X), 1),
        (RELU, lambda: (RELU(X), nn.ReLU6()(X)), 1),
        (IDENTITY, lambda: IDENTITY(X), 1),
        (nn.BatchNorm1d, lambda: nn.BatchNorm1d(8).eval()(X), 1),
    ],
)
def test_each_kind_of_function_gives_a_table_that_passes(function, run, total, tmp_path):
    with kbench.record(function) as calls:
        run()
    run()
    assert calls.total == total
    calls.save(tmp_path / "recorded.py")
    assert set(statuses(runpy.run_path(str(tmp_path / "recorded.py"))["OP"]).values()) == {"pass"}


@SEES_INSIDE
def test_calls_inside_torchs_own_functions_and_the_backward_are_seen():
    attention = nn.MultiheadAttention(8, 2)
    with kbench.record(F.linear) as linear, kbench.record(torch.softmax) as softmax:
        checkpoint(lambda x: attention(x, x, x)[0].sin(), X, use_reentrant=False).sum().backward()
    assert (linear.total, softmax.total) == (8, 2)  # four projections and a softmax, each computed twice


def test_a_module_is_a_function_of_the_attributes_that_it_reads(saved):
    op = saved(Norm.forward, lambda: Norm(8, 0.5)(X))
    (case,) = op.listed()
    assert case.call.kwargs.keys() == {"weight", "eps"} and case.call.kwargs["weight"].requires_grad
    assert torch.equal(op.reference(X, weight=torch.ones(8), eps=0.5), Norm(8, 0.5)(X))


def test_results_and_random_numbers_stay_the_same():
    def run():
        torch.manual_seed(0)
        layer = nn.TransformerEncoderLayer(8, 2, 16)
        (out := layer(X)).square().sum().backward()
        return [out, *(each.grad for each in layer.parameters()), torch.rand(1)]

    with kbench.record(F.linear), kbench.record(F.dropout), kbench.record(torch.ops.aten.mm):
        recorded = run()
    assert all(map(torch.equal, recorded, run()))


def test_everything_is_undone_after_an_exception_and_in_any_order():
    function = offset_by(1)
    before = function.__code__, function.__kwdefaults__, dict(vars(function))
    first, second = kbench.record(function).__enter__(), kbench.record(function).__enter__()
    assert function(1) == 2 and inspect.signature(function) == inspect.signature(scaled)
    first.__exit__()
    function(1)
    second.__exit__()
    assert (first.total, second.total, function.__code__, function.__kwdefaults__, vars(function)) == (1, 2, *before)

    with pytest.raises(RuntimeError, match="cannot be multiplied"), kbench.record(torch.ops.aten.mm) as calls:
        X @ X
    assert calls.total == torch._C._len_torch_function_stack() == torch._C._len_torch_dispatch_stack() == 0


@pytest.mark.slow
def test_a_compiled_model_works_during_a_recording_and_after_it():
    compiled = torch.compile(lambda x: scaled(x, shift=1), backend="eager", fullgraph=True)
    with kbench.record(scaled), kbench.record(torch.mul):
        assert torch.equal(compiled(X), X * 2 + 1)
    assert torch.equal(compiled(X), X * 2 + 1)


def test_no_tensor_is_kept_alive():
    x = torch.randn(3)
    alive = weakref.ref(x)
    gc.disable()
    try:
        with kbench.record(scaled) as python, kbench.record(torch.mul) as compiled:
            scaled(x)
            del x
            assert alive() is None and python.total == compiled.total == 1
    finally:
        gc.enable()


def test_the_most_frequent_come_first_and_the_rest_are_counted(saved, tmp_path):
    def run():
        for by in [1, 2, 2, 2, 3, 3]:
            scaled(X, by)

    with pytest.warns(UserWarning, match="1 call is left out"):
        op = saved(scaled, run, limit=2)
    assert {name: case.call.args[1] for name, case in op.cases().items()} == {"4x8/fp32": 2, "4x8/fp32/2": 3}
    comments = [line.strip() for line in (tmp_path / "recorded.py").read_text().splitlines() if "#" in line]
    assert comments[1:-1] == ["# 3 calls", "# 2 calls"] and "left out" in comments[0]


def test_gradients_are_asked_for_only_in_grad_mode(saved):
    x = torch.randn(3, requires_grad=True)
    op = saved(scaled, lambda: (scaled(x), torch.no_grad()(scaled)(x), torch.inference_mode()(scaled)(x)))
    assert list(op.cases()) == ["3/fp32", "3/fp32/grad", "3/fp32/grad/backward"]


def test_autocast_goes_into_the_reference(saved):
    op = saved(F.linear, torch.autocast("cpu", torch.bfloat16)(lambda: F.linear(X.bfloat16(), X)))
    assert statuses(op) == {"4x8_4x8/bf16": "pass"}


def test_plain_values_come_back_as_they_were(remade):
    values = (None, ..., -0.0, math.inf, 1j, 'a"\n\0{0}\\', (1,), [[], {"k": True}], slice(1, None), range(3))
    values += (torch.bfloat16, torch.channels_last, CPU, Side.LEFT, scaled, F.gelu)
    keywords = {"plain": 1, "not a name": 2, "lambda": 3}
    made = remade((*values, math.nan, X, [X]), **keywords)
    assert repr(made.args[:-3]) == repr(values) and made.kwargs == keywords
    assert math.isnan(made.args[-3]) and made.args[-2] is made.args[-1][0]


VIEWS = [
    lambda t: t,
    lambda t: t.mT,
    lambda t: t.transpose(0, 1),
    lambda t: t.permute(1, 2, 0),
    lambda t: t[:, :1].transpose(0, 1),
    lambda t: t[..., 1:6],
    lambda t: t[:, 1, ::3],
    lambda t: t[:, :1].expand(2, 5, 8),
    lambda t: t[0, 0].unfold(0, 3, 1),
    lambda t: t[0, 0, 3],
]


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int32])
def test_strides_and_alignment_are_exact(remade, view, dtype):
    x = view(torch.arange(48).view(2, 3, 8).to(dtype))
    (made,) = remade([x]).args
    assert (made.shape, made.stride(), made.dtype) == (x.shape, x.stride(), x.dtype)
    assert made.data_ptr() % 16 == x.data_ptr() % 16
    if dtype is torch.int32 and x.dim() and x.stride() != (1, 1):  # rows that overlap cannot be drawn apart
        assert (made.diff() > 0).all() and made.min() >= 0 and made.max() <= x.max()


def test_no_element_is_written_and_indices_stay_in_range(remade, tmp_path):
    made = remade([torch.tensor([31337]), torch.tensor([0.4242])], [torch.tensor([27182]), torch.tensor([0.4242])])
    assert 0 < made.args[0] <= 31337
    assert not any(each in (tmp_path / "recorded.py").read_text() for each in ("313", "271", "424"))


@pytest.mark.parametrize("ignored", [-100, 255, 5])
def test_an_ignored_label_does_not_widen_the_range(remade, ignored):
    (labels,) = remade([torch.tensor([0, 4, 2, ignored] * 50)], ignore_index=ignored).args
    assert set(labels.tolist()) == {0, 1, 2, 3, 4, ignored}


@pytest.mark.parametrize(("marker", "kept"), [(-100, {-100}), (-1, {-1}), (255, {255}), (-777, set())])
def test_a_marker_is_written_only_if_it_is_usual_or_an_argument(remade, marker, kept):
    labels, _ = remade([torch.tensor([0, 4, 2, marker] * 50), 255]).args
    assert set(labels.tolist()) == {0, 1, 2, 3, 4, *kept}


def test_offsets_end_at_the_total_and_respect_the_longest_sequence(remade):
    starts = torch.tensor([0, 10, 43, 70, 97], dtype=torch.int32)
    for seed in range(5):
        free = remade([torch.randn(97, 2), starts], seed=seed).args[1]
        limited = remade([torch.randn(97, 2), starts, 33], seed=seed).args[1]
        assert free[[0, -1]].tolist() == limited[[0, -1]].tolist() == [0, 97]
        assert free.diff().min() > 0 and limited.diff().max() <= 33


def test_a_permutation_stays_one(remade):
    (made,) = remade([torch.arange(37).roll(5)]).args
    assert sorted(made.tolist()) == list(range(37)) != made.tolist()


@pytest.mark.parametrize("hidden", [-math.inf, torch.finfo(torch.float32).min, -1e4])
def test_masks_hide_no_whole_row(remade, hidden):
    keep = torch.eye(12, dtype=torch.bool)
    plain, added = remade([keep, torch.zeros(12, 12).masked_fill(~keep, hidden).expand(2, 12, 12)]).args
    assert plain.any(-1).all() and not plain.all()
    assert set(added.flatten().tolist()) == {0, hidden} and (added == 0).any(-1).all()


def test_a_variance_stays_positive(remade):
    assert remade([torch.rand(100) + 1]).args[0].min() >= 0


def test_a_function_without_a_name_leaves_a_line_to_fill_in(saved):
    function = offset_by(1)
    with pytest.warns(UserWarning, match="no importable name"):
        op = saved(function, lambda: function(X))
    with pytest.raises(NotImplementedError, match="fill in"):
        op.reference(X)


@pytest.mark.parametrize(
    ("argument", "reason"),
    [
        (object(), "type object"),
        (X.to_sparse(), "sparse"),
        (list(range(300)), "your data"),
        (lambda: 0, "no importable"),
    ],
)
def test_a_call_that_no_table_can_hold_still_runs(saved, argument, reason):
    with pytest.raises(kbench.UsageError, match=f"1 call is left out, because .*{reason}"):
        saved(anything, lambda: anything(argument))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("linear", "not str"),
        (functools.partial(scaled, by=3), "record the Python function that it calls"),
        (nn.TransformerEncoderLayer(8, 2, 16), "calls other modules, such as self_attn"),
        (nn.Sequential(nn.ReLU()), "holds other modules"),
    ],
)
def test_what_cannot_be_recorded_is_refused(function, message):
    with pytest.raises(kbench.UsageError, match=message):
        kbench.record(function)


def test_saving_refuses_bad_input(tmp_path):
    with kbench.record(scaled) as calls:
        with pytest.raises(kbench.UsageError, match="was not called inside the with block"):
            calls.save(tmp_path / "a.py")
        with pytest.raises(kbench.UsageError, match="running already"), calls:
            pass
        scaled(X)
    for file, limit, message in [
        ("a.csv", 1, "a Python file"),
        ("a.py", 0, "1 or more"),
        ("no/a.py", 1, "cannot write"),
    ]:
        with pytest.raises(kbench.UsageError, match=message):
            calls.save(tmp_path / file, limit=limit)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("function", [Double.apply, Triple.apply])
def test_an_autograd_function_asks_for_gradients_only_in_grad_mode(saved, function):
    x = torch.ones(3, requires_grad=True)
    for mode, expected in ((torch.enable_grad, True), (torch.no_grad, False)):
        (case,) = saved(function, mode()(lambda: function(x))).listed()
        assert case.call.tensors[0].requires_grad is expected


def test_saving_replaces_only_an_unedited_recording(tmp_path):
    with kbench.record(scaled) as calls:
        scaled(X)
    calls.save(file := tmp_path / "a.py")
    recorded = file.read_text()
    file.write_bytes(recorded.replace("\n", "\r\n").encode())
    calls.save(file)
    assert file.read_bytes() == recorded.encode()
    for text in ("def precious(x): ...\n", recorded + "MINE = 1\n", recorded.replace("4, 8", "4, 9")):
        file.write_text(text)
        with pytest.raises(kbench.UsageError, match="not an unedited table"):
            calls.save(file)
        assert file.read_text() == text


@pytest.mark.slow
def test_a_saved_table_judges_a_users_kernel(saved, tmp_path):
    saved(F.silu, lambda: F.silu(X.T))
    (tmp_path / "mine.py").write_text("right = lambda x: x * x.sigmoid()\nwrong = lambda x: x.relu()\n")
    impls = [f"{tmp_path / 'mine.py'}:{name}" for name in ("right", "wrong")]
    rows = kbench.run(cases=tmp_path / "recorded.py", impl=impls, no_time=True, device="cpu")
    assert list(rows.status) == ["pass", "fail"]


@pytest.mark.slow
def test_the_name_alone_imports_no_torch():
    assert not subprocess.run(
        [sys.executable, "-c", "from kbench import record; import sys; exit('torch' in sys.modules)"]
    ).returncode
