"""Recording, replaying, pruning and cutting, on small functions."""

import pickle
import weakref

import pytest
import torch
import torch.nn.functional as F

from kbench.graph import Replay, find_cut, inlined, record


def draw(seed=0):
    generator = torch.Generator().manual_seed(seed)
    shapes = {"x": (12, 8), "y": (12, 8), "w": (8,), "m": (8, 6)}
    floats = {name: torch.randn(shape, generator=generator, dtype=torch.float64) for name, shape in shapes.items()}
    return floats | {"labels": torch.randint(8, (12,), generator=generator)}


def outputs_of(function, inputs):
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    result = function(*(inputs[name] for name in names))
    return dict(enumerate(result if isinstance(result, tuple) else [result]))


def graph_of(function):
    inputs = draw()
    return record(lambda: outputs_of(function, inputs), inputs)


def gradients(loss, *tensors):
    leaves = [torch.nn.Parameter(each) for each in tensors]
    return torch.autograd.grad(loss(*leaves), leaves)


def through_views(x, y):
    out = torch.empty_like(x)
    out[:6], row = x[6:], out[7]
    out[6:] = y[:6]
    row.mul_(2)
    x.add_(1)
    return out.t().unsqueeze_(0), out, x


@pytest.mark.parametrize(
    "function",
    [
        through_views,
        lambda x, m: x[0] @ m,
        lambda x: x / x.sum().item(),
        lambda x: x[2:].as_strided((3, 3), (2, 1)) * 2,
        lambda x, y: torch.add(x, y, out=torch.empty(0, dtype=x.dtype)),
        lambda x, w: (F.batch_norm(x, w, w.new_ones(8), training=True), w),
        lambda x, w: gradients(lambda x, w: F.layer_norm(x, (8,), w).sin().sum(), x, w),
    ],
)
def test_a_replay_on_other_values_equals_a_call_and_changes_no_input(function):
    graph, inputs = pickle.loads(pickle.dumps(graph_of(function))), draw(1)
    torch.testing.assert_close(Replay().run(graph, inputs), outputs_of(function, draw(1)))
    torch.testing.assert_close(inputs, draw(1))


def test_recording_keeps_no_intermediate_alive():
    def function(x):
        intermediate = x.exp()
        storage, result = weakref.ref(intermediate.untyped_storage()), intermediate.sin()
        del intermediate
        assert storage() is None
        return result

    assert [node.name for node in graph_of(function).nodes] == ["exp", "sin"]


def test_pruning_keeps_the_writes_that_an_output_needs_and_nothing_else():
    def function(x, y):
        out = x.exp()
        out[0].zero_()
        return out, y.cos()

    assert [node.name for node in graph_of(function).pruned([0]).nodes] == ["exp", "select", "zero"]


def test_a_node_is_inlined_with_its_own_operands():
    graph = graph_of(lambda x, y: F.silu(x) + F.silu(y))
    expanded = inlined(graph, lambda node: (lambda x: x * x.sigmoid()) if node.name == "silu" else None)
    assert "silu" not in {node.name for node in expanded.nodes}
    torch.testing.assert_close(Replay().run(expanded, draw()), Replay().run(graph, draw()))


def grouped_heads(x, y):
    return (x.view(3, 4, 8) * y[:, :2].reshape(3, 1, 8).sum(-1, keepdim=True)).flatten(0, 1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: (x * w).softmax(-1),
        lambda x: x.softmax(0),
        lambda x, m: F.gelu(x @ m),
        lambda x, y: x.t() @ y / 3,
        lambda x, y: ((x - y) ** 2).mean(),
        lambda x, y: (F.mse_loss(x, y), *gradients(F.mse_loss, x, y)),
        lambda x, w: gradients(lambda x, w: F.layer_norm(x, (8,), w).sin().mean(), x, w),
        lambda x, w, labels: F.cross_entropy(x, labels, w.abs(), ignore_index=3),
        lambda x, labels: gradients(lambda x: F.cross_entropy(x, labels, ignore_index=3), x),
        lambda x, labels: x[torch.arange(len(x)), labels] - x.logsumexp(-1),
        lambda x, labels: gradients(lambda x: x.log_softmax(-1)[torch.arange(len(x)), labels].mean(), x),
        lambda x: x * torch.arange(12.0)[:, None] - x.amax(-1, keepdim=True),
        lambda x: x.topk(3),
        grouped_heads,
    ],
)
def test_the_pieces_of_a_cut_make_up_the_whole(function):
    wanted = outputs_of(function, draw())
    joined = {name: torch.zeros_like(each) for name, each in wanted.items()}
    for piece in find_cut(graph_of(function), 3).pieces(draw(), 3):
        assert piece.graph.largest < 96
        for name, each in Replay().run(piece.graph, piece.inputs).items():
            joined[name][piece.windows.get(name, ())] += each
    torch.testing.assert_close(joined, wanted)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.flatten().softmax(0),
        lambda x: x / x.sum(),
        lambda x: x.sum().sqrt(),
        lambda x: x.sum() + 1,
        lambda x: 1 / x.sum(),
        lambda x: x.cumsum(0).cumsum(1),
        lambda x: (x @ x.t()).exp(),
        lambda x: x.roll(1),
        lambda x: x.tril(),
    ],
)
def test_a_graph_whose_blocks_depend_on_each_other_has_no_cut(function):
    assert find_cut(graph_of(function), 3) is None
