"""Whatever a call returns is compared, or its type is named."""

import enum
from collections import OrderedDict, UserDict
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.testing._internal.two_tensor import TwoTensor

from kbench.calls.outputs import Incomparable
from kbench.calls.values import draw_values
from kbench.model import dtypes
from kbench.model.call import VALUES
from kbench.model.stops import WrongResult
from kbench.spec import Op, sweep
from tests.support.checks import check


@dataclass
class Pair:
    first: object
    second: object


class Tagged(torch.Tensor):
    @staticmethod
    def of(tensor, scale=None):
        made = tensor.as_subclass(Tagged)
        made.scale = scale
        return made


class Opaque(torch.Tensor):
    __torch_dispatch__ = classmethod(lambda *args, **kwargs: NotImplemented)


Sign = enum.Enum("Sign", "PLUS MINUS")


def judge(reference, kernel, dtype="fp32"):
    op = Op(reference, sweeps=[sweep("a", shape=[(5, 7)], dtype=[dtype])])
    return check(op, *op.cases().values(), kernel)


WRAPPERS = {
    "array": lambda y: y.numpy(),
    "reversed array": lambda y: y.numpy()[::-1],
    "dataclass": lambda y: Pair(1, Pair(None, [y])),
    "namespace": lambda y: SimpleNamespace(y=y),
    "mapping": lambda y: UserDict(y=OrderedDict(y=y)),
    "subclass": Tagged.of,
    "attribute of a subclass": lambda y: Tagged.of(torch.ones(1), y),
    "wrapper subclass": lambda y: TwoTensor(torch.ones_like(y), y),
    "sparse": lambda y: y.to_sparse(),
    "list of floats": lambda y: y.tolist(),
    "NumPy scalar": lambda y: y.numpy().max(),
    "complex": lambda y: complex(0, y.max()),
    "huge integer": lambda y: 2**70 + int(1000 * y.max()),
    "bytes": lambda y: y.numpy().tobytes(),
}


@pytest.mark.parametrize("kind", WRAPPERS)
def test_what_is_returned_beside_a_tensor_is_checked(kind):
    def returning(scale):
        return lambda x: (-x, WRAPPERS[kind](scale(x)))

    assert judge(returning(lambda x: 2 * x), returning(lambda x: x + x)).was_right
    with pytest.raises(WrongResult, match=r"result\[1]"):
        judge(returning(lambda x: 2 * x), returning(lambda x: 3 * x))


@pytest.mark.parametrize(
    ("wanted", "got", "words"),
    [
        (Sign.PLUS, Sign.MINUS, "MINUS"),
        (torch.float16, torch.bfloat16, "is torch.bfloat16, not torch.float16"),
        (np.ones(2, "f4"), np.ones(2, "f8"), "an array of float64"),
        (np.ones(2, "f4"), torch.ones(2), "is a tensor, not an array"),
        (Pair(1, 2), SimpleNamespace(first=1), r"only the reference returns result\[1].second"),
        (torch.ones(2), Tagged.of(torch.ones(2)), "Tagged"),
    ],
)
def test_another_form_is_named(wanted, got, words):
    with pytest.raises(WrongResult, match=words):
        judge(lambda x: (-x, wanted), lambda x: (-x, got))


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (object(), "object"),
        (iter([1]), "list_iterator"),
        (np.array(["a"]), "ndarray of <U1"),
        (np.ma.array([1.0], mask=[True]), "MaskedArray"),
        (torch.Tensor._make_wrapper_subclass(Opaque, (1,)), "Opaque"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_cannot_be_compared_is_an_error_that_names_its_type(value, name):
    with pytest.raises(Incomparable, match=rf"result\[1] is of type {name}, which"):
        judge(lambda x: (-x, value), lambda x: (-x, value))


def test_a_python_float_is_as_precise_as_the_tensor_that_it_came_from():
    with pytest.raises(WrongResult):
        judge(lambda x: x.max().item(), lambda x: x.float().max().item(), "fp64")
    with pytest.raises(WrongResult):
        judge(lambda x: (x.bfloat16(), x.sum().item()), lambda x: (x.bfloat16(), x.float().sum().item()), "fp64")
    for dtype in ("bf16", "fp32"):
        assert judge(lambda x: x.exp().sum().item() / 3, lambda x: x.double().exp().sum().item() / 3, dtype).was_right
    assert judge(lambda x: float(x.numpy().sum()), lambda x: x.double().sum().item()).was_right


@pytest.mark.parametrize("dtype", [*dtypes.FLOATS, *dtypes.INTEGERS, "uint16", "uint32", "uint64", "bool"])
def test_no_kind_of_values_is_all_zeros_or_all_alike(dtype):
    for kind in set(VALUES) - ({"probabilities"} if dtype not in dtypes.FLOATS else set()):
        values = draw_values(kind, 1, dtypes.to_torch(dtype), torch.Generator().manual_seed(0), 200)
        assert len(set(values.tolist())) > 1, kind
