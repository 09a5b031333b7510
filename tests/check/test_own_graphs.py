"""A kernel may capture and replay a CUDA graph of its own."""

import pytest
import torch

from kbench.calls.cuda_graphs import is_capturing, watching_graphs
from kbench.check.checker import Checker
from kbench.check.fixture import Fixture
from kbench.check.own_kernel import has_own_kernel
from kbench.model.detail import describe
from kbench.model.implementation import Rules
from kbench.model.outcome import Cause
from kbench.spec import Tensor
from tests.support.checks import CPU, check, last_outcome, one_call

X = Tensor((33, 65), "fp32")


def softened(x):
    return torch.softmax(2 * x, -1)


OP = one_call(softened, X)


class IdleGraph:
    """Stands in for `torch.cuda.CUDAGraph` where there is no GPU."""

    def capture_begin(self, fails=False):
        if fails:
            raise RuntimeError("not on the default stream")

    def capture_end(self):
        pass

    def replay(self):
        pass


@pytest.fixture
def graph(monkeypatch):
    monkeypatch.setattr("kbench.calls.cuda_graphs.CUDAGraph", IdleGraph)
    return IdleGraph()


def test_nothing_is_added_to_a_capture(graph, monkeypatch):
    events = []
    monkeypatch.setattr("kbench.check.guarded_call.synchronize", lambda device: events.append("synchronised"))

    def kernel(x):
        torch.empty(8)
        graph.capture_begin()
        events.append("began")
        events.append(torch.empty(8).untyped_storage().resizable())  # memory between guard bands is not
        graph.capture_end()
        events.append(torch.empty(8).untyped_storage().resizable())
        return softened(x)

    check(OP, OP.cases()["a"], kernel, repeats=0)
    assert events[events.index("began") - 1 :][:5] == ["synchronised", "began", True, "synchronised", False]


def test_nothing_is_left_in_the_pool_in_which_torch_compile_warms_a_graph_up(monkeypatch):
    for name in ("_cuda_beginAllocateCurrentThreadToPool", "_cuda_endAllocateToPool"):
        monkeypatch.setattr(torch._C, name, lambda device, pool: None)
    is_plain = []

    def kernel(x):
        for step in (torch._C._cuda_beginAllocateCurrentThreadToPool, torch._C._cuda_endAllocateToPool):
            step(0, (0, 1))
            is_plain.append(torch.empty(8).untyped_storage().resizable())
        return softened(x)

    check(OP, OP.cases()["a"], kernel, repeats=0)
    assert is_plain[:2] == [True, False]


def test_a_capture_that_fails_to_begin_is_over(graph):
    with watching_graphs():
        with pytest.raises(RuntimeError):
            graph.capture_begin(fails=True)
        assert not is_capturing(CPU)


def test_a_replay_that_was_bound_in_an_earlier_call_is_noticed(graph):
    original = IdleGraph.replay
    with watching_graphs() as first:
        replay = graph.replay
    with watching_graphs() as second:
        replay()
    assert (first.has_graph, second.has_graph, IdleGraph.replay) == (False, True, original)


@pytest.mark.parametrize("replays", [False, True])
def test_what_a_graph_replays_is_not_taken_for_torchs_work(graph, replays):
    checker = check(OP, OP.cases()["a"], lambda x: (replays and graph.replay(), softened(x))[1])
    assert has_own_kernel(checker.fixture) == replays


class Graphed:
    """Makes `eager_calls` plain calls, then warms up on a side stream and captures, and from then on replays."""

    def __init__(self, function=softened, eager_calls=0, copies_in=True):
        self.function, self.eager_calls, self.copies_in, self.graph = function, eager_calls, copies_in, None

    def __call__(self, x):
        if self.eager_calls:
            self.eager_calls -= 1
            return self.function(x)
        if self.graph is None:
            self.capture(x)
        if self.copies_in:
            self.static_input.copy_(x)
        self.graph.replay()
        return self.static_output.clone()

    def capture(self, x):
        self.static_input, current, side = x.clone(), torch.cuda.current_stream(), torch.cuda.Stream()
        side.wait_stream(current)
        with torch.cuda.stream(side):
            self.function(self.static_input)
        current.wait_stream(side)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.static_output = self.function(self.static_input)


@pytest.mark.gpu
@pytest.mark.parametrize("eager_calls", [0, 1, 2], ids=["on an idle stream", "on a busy stream", "in a plain call"])
def test_a_kernel_with_its_own_graph_passes_and_is_timed_by_plain_calls(eager_calls):
    outcome = last_outcome(OP, Graphed(eager_calls=eager_calls), "cuda:0")
    assert outcome.cause is None, describe(outcome)
    assert outcome.timing.timer == "do_bench"


@pytest.mark.gpu
def test_a_kernel_may_capture_in_every_call():
    checker = Checker(Fixture(OP, OP.cases()["a"], lambda x: Graphed()(x), torch.device("cuda:0"), 0, Rules()))
    checker.check()  # one of its calls holds up the other streams
    assert checker.fixture.guarded.met_other_streams and has_own_kernel(checker.fixture)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("options", "cause"),
    [({"copies_in": False}, Cause.STALE_RESULT), ({"function": lambda x: softened(1.1 * x)}, Cause.WRONG_VALUES)],
    ids=["never copies in", "wrong formula"],
)
def test_a_wrong_kernel_with_its_own_graph_fails(options, cause):
    outcome = last_outcome(OP, Graphed(**options), "cuda:0")
    assert outcome.cause is cause, describe(outcome)
