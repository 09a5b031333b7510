"""A kernel's file may change torch's settings. The reference does not follow, and the kernel keeps them."""

from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import kbench
from kbench.model.op import PerCase
from kbench.model.stops import WrongResult
from kbench.spec import Call, Op, Tensor, sweep
from tests.support.checks import check

TABLE = """
import torch
from kbench.spec import *

def settings():
    backends = torch.backends
    rounding = [x.fp32_precision for x in (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul)]
    made = torch.ones(1)
    return [x in ("tf32", "bf16") for x in rounding], made.dtype, made.is_meta, torch.is_autocast_enabled("cpu")

{}
USERS = settings()

def reference(x):
    assert settings() == ([False] * 3, torch.float32, False, False), settings()
    torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32  # they raise if the flags disagree
    return x.exp()

def with_the_users(x):
    assert settings() == USERS, settings()
    return x.double().exp().float()

SWEEPS = [sweep("a", shape=[99], values="uniform")]
OP = Op(reference, impls=dict(mine=with_the_users), control=with_the_users, sweeps=SWEEPS)
"""
PRODUCT = """
import torch
from kbench.spec import *
torch.backends.cuda.matmul.allow_tf32 = True
OP = Op(
    torch.matmul,
    impls=dict(right=lambda a, b: (a.double() @ b.double()).float(), follows_the_flag=torch.matmul),
    sweeps=[sweep("a", call=lambda: Call(Tensor((256, 256), "fp32"), Tensor((256, 256), "fp32")))],
)
"""
CONVOLUTION = """
import torch, torch.nn.functional as F
from kbench.spec import *
OP = Op(
    F.conv2d,
    impls=dict(calls_torch=F.conv2d, in_fp16=lambda x, w: F.conv2d(x.half().double(), w.half().double()).float()),
    sweeps=[sweep("a", call=lambda: Call(Tensor((8, 64, 32, 32), "fp32"), Tensor((64, 64, 3, 3), "fp32")))],
)
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(table, **options):
    Path("table.py").write_text(table)
    return kbench.run(cases="table.py", **options).set_index("backend")


@pytest.mark.parametrize(
    "change",
    [
        "torch.backends.cuda.matmul.allow_tf32 = True; torch.set_default_dtype(torch.bfloat16)",
        "torch.set_float32_matmul_precision('medium'); torch.set_default_device('meta')",
        "torch.backends.fp32_precision = 'tf32'; torch.autocast('cpu').__enter__()",
        "torch.backends.cuda.matmul.fp32_precision = 'tf32'; torch.set_default_dtype(torch.float64)",
    ],
)
def test_the_reference_runs_in_full_precision_and_the_kernel_and_the_control_as_the_user_set(change):
    row = run(TABLE.format(change), device="cpu").loc["mine"]
    assert (row.status, row.detail) == ("pass", "")
    assert row.ref_us > 0


@pytest.mark.gpu
def test_tf32_that_a_file_allows_does_not_round_the_reference():
    assert run(PRODUCT).cause.to_dict() == {"right": "", "follows_the_flag": "wrong-values"}


@pytest.mark.gpu
def test_cudnn_may_use_tf32_as_torch_lets_it_and_no_other_kernel_may():
    rows = run(CONVOLUTION)
    assert rows.cause.to_dict() == {"calls_torch": "", "in_fp16": "wrong-values"}
    assert rows.remarks["calls_torch"] == "cudnn-tf32"


@pytest.mark.parametrize(("rounds", "is_right"), [("by default", True), ("always", False), ("once", False)])
def test_tf32_is_excused_only_if_it_follows_cudnns_flag(monkeypatch, rounds, is_right):
    monkeypatch.setattr("kbench.check.cudnn.has_cudnn", lambda device: True)
    calls = []

    def kernel(x, w):
        calls.append(torch.backends.cudnn.allow_tf32)
        is_rounded = {"by default": calls[-1], "always": True, "once": len(calls) == 1}[rounds]
        return F.conv1d(x.half().float() if is_rounded else x, w)

    op = Op(F.conv1d, sweeps=[sweep("a", call=lambda: Call(Tensor((2, 8, 32), "fp32"), Tensor((4, 8, 3), "fp32")))])
    if is_right:
        assert check(op, op.cases()["a"], kernel).fixture.precision == "tf32"
    else:
        with pytest.raises(WrongResult):
            check(op, op.cases()["a"], kernel)


@pytest.mark.parametrize(
    ("with_tf32", "without", "is_right"), [(1e-2, 0, True), (1e-2, 1e-3, False), (1e-2, 1e-2, False), (1, 0, False)]
)
def test_a_kernel_may_be_as_far_off_as_torchs_own_tf32_makes_the_reference(monkeypatch, with_tf32, without, is_right):
    monkeypatch.setattr("kbench.check.cudnn.has_cudnn", lambda device: True)

    def off_by(default, otherwise):
        return lambda x: x.exp() * (1 + (default if torch.backends.cudnn.allow_tf32 else otherwise))

    op = Op(off_by(2e-2, 0), sweeps=[sweep("a", shape=(4, 64))])
    with nullcontext() if is_right else pytest.raises(WrongResult):
        assert check(op, op.cases()["a/4x64"], off_by(with_tf32, without)).fixture.is_rounded_by_cudnn


@pytest.mark.parametrize("when", ["as it is built", "in its first call"])
def test_a_model_that_keeps_the_algorithm_it_first_chose_may_use_cudnns_tf32(monkeypatch, when):
    monkeypatch.setattr("kbench.check.cudnn.has_cudnn", lambda device: True)

    def build(*_):
        flags = [torch.backends.cudnn.allow_tf32] if when == "as it is built" else []

        def kernel(x, w):
            flags.append(torch.backends.cudnn.allow_tf32)
            return F.conv1d(x.half().float() if flags[0] else x, w)

        return kernel

    op = Op(F.conv1d, sweeps=[sweep("a", call=lambda: Call(Tensor((2, 8, 32), "fp32"), Tensor((4, 8, 3), "fp32")))])
    assert check(op, op.cases()["a"], PerCase(build, build)).fixture.is_rounded_by_cudnn


def test_convolutions_may_be_truncated_to_tf32_even_if_those_of_the_reference_are_not(monkeypatch):
    monkeypatch.setattr("kbench.check.cudnn.has_cudnn", lambda device: True)

    def layers(x, w, cut=lambda each: each):
        for _ in range(6):
            x = F.conv1d(cut(x), cut(w), padding=1).relu()
        return x

    def kernel(x, w):
        kept = -(2**13) if torch.backends.cudnn.allow_tf32 else -1
        return layers(x, w, lambda each: (each.view(torch.int32) & kept).view(torch.float32))

    op = Op(layers, sweeps=[sweep("a", call=lambda: Call(Tensor((2, 8, 32), "fp32"), Tensor((8, 8, 3), "fp32")))])
    checker = check(op, op.cases()["a"], kernel)
    assert (checker.fixture.is_rounded_by_cudnn, checker.margin) == (True, 0.25)
