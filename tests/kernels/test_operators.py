"""The kernels as operators of torch: traced, compiled, transformed and subclassed."""

from functools import partial
from typing import NamedTuple

import pytest
import torch
from hypothesis import given, settings
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode

from kbench import kernels

from .strategies import EXAMPLES, attempt
from .support import assert_identical, form, noise
from .test_sub_properties import calls

pytestmark = pytest.mark.filterwarnings("ignore:torch.searchsorted", "ignore::DeprecationWarning")


class Use(NamedTuple):
    """Functions of a float matrix and one of its rows."""

    ours: object
    torchs: object


def into(function, make_out):
    return lambda x, y: function(x, y, make_out(x))


def tile_into(x, y, out):
    out[:2, : x.shape[1] - 1] = x[:2, :-1] - 3
    return out


def ordered(y):
    return y.detach().sort().values


def indices(x):
    return torch.zeros_like(x, dtype=torch.int64)


USES = {
    "sub": Use(lambda x, y: kernels.sub(x, y, alpha=2), lambda x, y: torch.sub(x, y, alpha=2)),
    "sub transposed": Use(lambda x, y: kernels.sub(x.mT, y.double()[:, None]), lambda x, y: x.mT - y.double()[:, None]),
    "sub scalar": Use(lambda x, y: kernels.sub(x, 1.5), lambda x, y: x - 1.5),
    "sub a size": Use(lambda x, y: kernels.sub(x.shape[0], y), lambda x, y: x.shape[0] - y),
    "sub out": Use(into(lambda x, y, out: kernels.sub(x, y, out=out), torch.zeros_like), torch.sub),
    "sub_": Use(lambda x, y: kernels.sub_(x * 2, y, alpha=4), lambda x, y: (x * 2).sub_(y, alpha=4)),
    "sub_ view": Use(lambda x, y: kernels.sub_((x * 2)[1:], 1), lambda x, y: (x * 2)[1:].sub_(1)),
    "sub_tile": Use(lambda x, y: kernels.sub_tile(x, 3, valid=(2, x.shape[1] - 1)), lambda x, y: x[:2, :-1] - 3),
    "sub_tile out": Use(
        into(lambda x, y, out: kernels.sub_tile(x, 3, valid=(2, x.shape[1] - 1), out=out), torch.ones_like),
        into(tile_into, torch.ones_like),
    ),
    "add_constant": Use(lambda x, y: kernels.add_constant(x.int().mT, 7), lambda x, y: x.int().mT + 7),
    "add_constant out": Use(
        into(lambda x, y, out: kernels.add_constant(x.int(), 7, out=out), lambda x: indices(x).int()),
        lambda x, y: x.int() + 7,
    ),
    "searchsorted": Use(
        lambda x, y: kernels.searchsorted(y, x, sorter=y.argsort(), side="right", out_int32=True),
        lambda x, y: torch.searchsorted(ordered(y), x, right=True, out_int32=True),
    ),
    "searchsorted rows": Use(
        lambda x, y: kernels.searchsorted(ordered(x), x), lambda x, y: torch.searchsorted(ordered(x), x)
    ),
    "searchsorted scalar": Use(
        lambda x, y: kernels.searchsorted(ordered(y), 0.5), lambda x, y: torch.searchsorted(ordered(y), 0.5)
    ),
    "searchsorted out": Use(
        into(lambda x, y, out: kernels.searchsorted(ordered(y), x, out=out), indices),
        lambda x, y: torch.searchsorted(ordered(y), x),
    ),
    "is_all_true": Use(lambda x, y: kernels.is_all_true(x > -5), lambda x, y: (x > -5).all()),
}
WITHOUT_OUT = [name for name in USES if name == "sub_tile out" or not name.endswith(" out")]  # as in torch


def operands(device, rows=4, columns=6, seed=0):
    return noise((rows, columns), torch.float32, device, seed), noise(columns, torch.float32, device, seed + 1)


def everything(side, names=USES):
    return lambda x, y: [getattr(USES[name], side)(x, y) for name in names]


def assert_all_identical(got, expected):
    for ours, theirs in zip(got, expected, strict=True):
        assert_identical(ours, theirs)


class Watching(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "kbench":
            self.calls.append((func, args, kwargs))
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", USES)
def test_a_mode_sees_one_operator_even_after_a_plain_call(device, name):
    x, y = operands(device)
    USES[name].ours(x, y)
    with Watching() as mode:
        assert_identical(USES[name].ours(x, y), USES[name].torchs(x, y))
    assert [operator.overloadpacket for operator, *_ in mode.calls] == [getattr(torch.ops.kbench, name.split()[0])]


@pytest.mark.parametrize("view", [torch.conj, torch._neg_view])
def test_below_a_mode_a_lazy_view_is_not_taken_for_its_memory(device, view):
    x = noise(8, torch.complex64, device)
    views, written = (x, view(x)), view(torch.zeros_like(x))
    with Watching():
        got = [kernels.sub(each, 1) for each in views] + [kernels.sub(x, 1, out=written)]
    assert_all_identical(got, [each - 1 for each in (*views, x)])


@pytest.mark.slow
@pytest.mark.parametrize("name", USES)
def test_opcheck(device, name):
    with Watching() as mode:
        USES[name].ours(*operands(device))
    ((operator, args, kwargs),) = mode.calls
    is_functional = not operator._schema.is_mutable
    args = [x.requires_grad_(is_functional and x.is_floating_point()) if torch.is_tensor(x) else x for x in args]
    assert set(torch.library.opcheck(operator, args, kwargs).values()) == {"SUCCESS"}


@pytest.mark.parametrize("mode", ["real", "fake", "symbolic", "pre_dispatch"])
def test_make_fx_records_a_graph_that_computes(device, mode):
    everything("ours")(*operands(device))
    options = {"pre_dispatch": True} if mode == "pre_dispatch" else {"tracing_mode": mode}
    graph = make_fx(everything("ours"), **options)(*operands(device))
    others = operands(device, *(5, 9) if mode == "symbolic" else (), seed=5)
    assert_all_identical(graph(*others), everything("torchs")(*others))


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])
def test_one_compiled_graph_serves_every_size(device, compiler):
    counter = CompileCounterWithBackend(compiler)
    torch._dynamo.reset()
    compiled = torch.compile(everything("ours"), fullgraph=True, dynamic=True, backend=counter)
    for sizes in ((4, 6), (7, 5), (33, 65)):
        given = operands(device, *sizes)
        assert_all_identical(compiled(*given), everything("torchs")(*given))
    assert counter.frame_count == 1


@pytest.mark.slow
def test_compiled_gradients_and_writes_to_an_input(device):
    def step(side, x, y, state):
        results = everything(side, WITHOUT_OUT)(x, y)
        (kernels.sub_ if side == "ours" else torch.Tensor.sub_)(state, y.detach(), alpha=0.5)
        return sum(each.square().sum() for each in results if each.is_floating_point())

    def outcome(function, side):
        x, y = (each.requires_grad_() for each in operands(device))
        return (*torch.autograd.grad(function(side, x, y, state := torch.ones_like(y)), (x, y)), state)

    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend="aot_eager")
    torch.testing.assert_close(outcome(compiled, "ours"), outcome(step, "torchs"))


@pytest.mark.slow
def test_a_size_that_depends_on_data(device):
    def function(x, y):
        kept = x[x[:, 0] > 0]
        return kernels.sub_(kernels.sub(kept, y), kept), kernels.searchsorted(ordered(y), kernels.sub_tile(kept, 1))

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        got = torch.compile(function, fullgraph=True, backend="aot_eager")(*operands(device))
    assert_all_identical(got, function(*operands(device)))


@pytest.mark.slow
def test_an_empty_out_is_resized_in_compiled_code(device):
    x, y = operands(device)
    torch.compile(lambda out: kernels.sub(x, y, out=out), backend="aot_eager")(out := x.new_empty(0))
    assert_identical(out, x - y)


@pytest.mark.slow
@pytest.mark.parametrize("strict", [False, True])
def test_export_with_dynamic_sizes(device, strict):
    class Model(torch.nn.Module):
        def forward(self, x, y):
            return everything("ours")(x, y)

    any_size = torch.export.Dim.DYNAMIC
    program = torch.export.export(
        Model(), operands(device), dynamic_shapes=((any_size, any_size), (any_size,)), strict=strict
    )
    others = operands(device, 5, 9)
    for each in (program, program.run_decompositions()):
        assert "kbench.searchsorted" in str(each.graph)
        assert_all_identical(each.module()(*others), everything("torchs")(*others))


@pytest.mark.parametrize("name", USES)
def test_meta_and_fake_tensors_get_the_real_form(device, name):
    given, use = operands(device), USES[name].ours
    shape, dtype, _, strides = real = form(use(*given))
    assert form(use(*(each.to("meta") for each in given))) == (shape, dtype, torch.device("meta"), strides)
    with FakeTensorMode() as mode:
        assert form(use(*map(mode.from_tensor, given))) == real


@settings(max_examples=EXAMPLES // 5)
@given(call=calls())
def test_the_real_and_the_fake_operator_agree_with_a_plain_call(device, call):
    def through_operator(**arguments):
        with Watching():
            return kernels.sub(**arguments)

    def faked(**arguments):
        with FakeTensorMode() as mode:
            given = {name: mode.from_tensor(x) if torch.is_tensor(x) else x for name, x in arguments.items()}
            found.append(form(kernels.sub(**given)))
        return arguments.get("out")

    found = []
    plain, real, fake = (attempt(each, call, device).result for each in (kernels.sub, through_operator, faked))
    if isinstance(plain, Exception):
        assert {isinstance(each, RuntimeError | type(plain)) for each in (real, fake)} == {True}
    else:
        assert_identical(real, plain)
        assert found == [form(plain)], fake


@pytest.mark.filterwarnings("error:There is a performance drop")
@pytest.mark.parametrize("dims", [(0, 0), (2, 1), (1, None), (None, 0)], ids=str)
@pytest.mark.parametrize("name", WITHOUT_OUT)
def test_vmap_is_a_loop(device, name, dims):
    examples = [operands(device, seed=seed) for seed in (0, 2, 4)]
    examples = [[each[i] if dims[i] is not None else examples[0][i] for i in (0, 1)] for each in examples]
    given = [
        x[0] if dim is None else torch.stack(x, dim) for x, dim in zip(zip(*examples, strict=True), dims, strict=True)
    ]
    mapped = partial(torch.vmap(USES[name].ours, dims), *given)
    if name == "sub_" and dims[0] is None:  # one tensor cannot hold a batch
        with pytest.raises(RuntimeError, match="vmap"):
            mapped()
    else:
        torch.testing.assert_close(
            mapped(), torch.stack([USES[name].torchs(*each) for each in examples]), rtol=0, atol=0
        )


def test_under_vmap_a_0_dim_example_promotes_as_one(device):
    x, numbers = noise(5, torch.float16, device).sort().values, noise((2, 3), torch.float64, device)
    for ours, torchs in ((kernels.sub, lambda x, y: x - y.half()), (kernels.searchsorted, torch.searchsorted)):
        got = torch.vmap(torch.vmap(partial(ours, x)))(numbers)
        assert_identical(got.flatten(0, 1), torch.stack([torchs(x, each) for each in numbers.flatten()]))


def test_under_vmap_each_mask_has_its_own_answer(tensor):
    masks = tensor([[2, 1], [1, 0]], dtype=torch.uint8).view(torch.bool)
    for each, answers in ((masks, [True, False]), (masks[:, :0], [True, True]), (masks[:, 1], [True, False])):
        assert torch.vmap(kernels.is_all_true)(each).tolist() == answers


@pytest.mark.parametrize("name", USES)
def test_a_wrapper_subclass_gets_the_operator(device, name):
    first, second = operands(device), operands(device, seed=7)
    got = USES[name].ours(*map(TwoTensor, first, second))
    assert_all_identical((got.a, got.b), (USES[name].torchs(*first), USES[name].torchs(*second)))


def test_a_plain_subclass_is_kept_and_a_parameter_is_not(device):
    class Tagged(torch.Tensor):
        pass

    x, y = operands(device)
    for _ in range(2):
        assert {
            type(each) for each in everything("ours", WITHOUT_OUT)(x.as_subclass(Tagged), y.as_subclass(Tagged))
        } == {Tagged}
        assert type(kernels.sub(torch.nn.Parameter(x, requires_grad=False), y)) is torch.Tensor


def test_the_operators_can_be_called_by_name(device):
    x, y = operands(device)
    assert_identical(torch.ops.kbench.sub(x, y, alpha=2), torch.sub(x, y, alpha=2))
    assert_identical(torch.ops.kbench.sub(2, x), 2 - x)
    version, expected = x._version, x - 1
    torch.ops.kbench.sub_(x, 1)
    assert_identical(x, expected)
    assert x._version == version + 1


@pytest.mark.gpu
def test_a_compiled_cuda_graph():
    def function(x, y):
        return everything("ours", [name for name in USES if name != "searchsorted"])(x, y)  # a sorter waits

    compiled = torch.compile(function, fullgraph=True, mode="reduce-overhead")
    for seed in range(4):
        given = operands("cuda", seed=seed)
        assert_all_identical(compiled(*given), function(*given))
