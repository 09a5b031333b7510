import gc
import itertools
from contextlib import nullcontext

import pytest
import torch

from kbench.check.guards.guard import Timed
from kbench.formats.peers import EagerTorch
from kbench.formats.tables import BuiltInTable
from kbench.model.stops import WrongResult
from kbench.model.timer import Replay, Rounds, TimedCall, Turns
from kbench.spec import Op, sweep
from kbench.timing import ceiling, cpu, rounds
from kbench.timing.disturbance import GpuMonitor
from tests.support.checks import SUB, check, make_runner


@pytest.fixture(autouse=True)
def no_known_ceiling(monkeypatch):
    monkeypatch.setattr(ceiling, "CEILINGS", {})


def test_sides_take_turns_to_go_first_and_keep_their_own_times():
    clock = itertools.count()
    paired = rounds.alternate(
        lambda call: next(clock) + call(), lambda: 0, lambda: 100, rounds.StoppingRule(7, 7, 0, 0, 7)
    )
    assert paired == ((0, 3, 4, 7, 8, 11, 12), (101, 102, 105, 106, 109, 110, 113))
    assert gc.isenabled()


@pytest.mark.parametrize(
    ("times", "budget_s", "shares", "taken"),
    [([10, 10.01], 9, False, 5), ([10, 11], 9, False, 20), ([10, 11], 0, False, 5), ([10, 10.01], 9, True, 7)],
    ids=["quiet", "noisy", "out of time", "in turns"],
)
def test_rounds_go_on_until_the_time_is_known_or_the_budget_is_spent(times, budget_s, shares, taken):
    pace, turns = rounds.StoppingRule(5, 20, 0.01, budget_s, in_turns=7), Turns(rounds.no_turns, shares)
    assert len(rounds.alternate(next, itertools.cycle(times), itertools.repeat(1), pace, turns).kernel) == taken


@pytest.mark.parametrize(("times", "taken"), [([3, 3.1], 5), ([24, 25], 40)], ids=["timer jitter", "real noise"])
def test_only_noise_beyond_the_timers_jitter_earns_a_kernel_time_more_rounds(times, taken):
    pace = rounds.TRACE_PACE._replace(budget_s=9)
    assert len(rounds.alternate(next, itertools.cycle(times), itertools.repeat(1), pace).kernel) == taken


def test_a_round_is_the_median_of_the_calls_that_fit(monkeypatch):
    now, durations = [0], iter([1000, 2000, 900_000, 3000, 200_000, 7])
    monkeypatch.setattr("time.perf_counter_ns", lambda: now[0])

    def call():
        now[0] += next(durations)

    assert rounds.wall_clock_us(TimedCall(call), budget_ms=1) == 3.0
    assert list(durations) == [7]


def test_a_preempted_call_does_not_decide_a_cpu_round(monkeypatch):
    now, durations = [0], itertools.chain([400_000, 4_500_000], itertools.repeat(400_000))
    monkeypatch.setattr("time.perf_counter_ns", lambda: now[0])

    def call():
        now[0] += next(durations)

    assert cpu._one_round(TimedCall(call)) == 400


@pytest.mark.parametrize(
    ("case", "elements"),
    [
        ("contiguous/33x65/fp32", 3 * 33 * 65),
        ("scalar/33x65/fp32", 2 * 33 * 65),
        ("out/33x65/fp32", 3 * 33 * 65),
        ("in-place/33x65/fp32", 3 * 33 * 65),
        ("padded/33x65/fp32", 3 * 33 * 65),
        ("expanded/33x64/fp32", 2 * 33 * 64 + 64),
    ],
)
def test_each_distinct_element_counts_once(case, elements):
    checker = check(SUB, SUB.cases()[case], torch.sub, strict=True)
    assert (
        ceiling.bytes_read(checker.fixture.guarded.inputs, checker.fixture.destinations) + checker.output_bytes
        == 4 * elements
    )


def test_an_update_of_one_row_is_not_held_to_the_time_of_all():
    op = Op(reference=lambda cache: cache.narrow(0, 3, 1).neg_(), sweeps=[sweep("one", shape=(100, 8))])
    assert check(op, op.cases()["one/100x8"], op.reference).bytes_surely_written == 8 * 4


@pytest.mark.parametrize(("time_us", "control_us", "is_possible"), [(1, 1e4, False), (1e3, 1e4, True), (1, 2, True)])
def test_a_time_is_impossible_only_far_past_both_the_ceiling_and_torch(monkeypatch, time_us, control_us, is_possible):
    monkeypatch.setattr(ceiling, "_cpu_stream_gbps", lambda: {2**20: 50.0})
    with nullcontext() if is_possible else pytest.raises(WrongResult, match="impossibly fast"):
        ceiling.require_possible_bandwidth(torch.device("cpu"), 10**8, time_us, control_us)


def test_the_cpu_ceiling_follows_the_size_of_the_data(monkeypatch):
    monkeypatch.setattr(ceiling, "_cpu_stream_gbps", lambda: {2**17: 30.0, 2**20: 90.0, 2**24: 40.0, 2**28: 20.0})
    assert [ceiling.ceiling_gbps(torch.device("cpu"), size) for size in (8, 2**24, 2**40)] == [90, 40, 20]


@pytest.mark.gpu
@pytest.mark.parametrize(("size", "addresses"), [(1, rounds.EVENT_PACE.min_rounds), (2**26, 1)])
def test_each_round_finds_a_small_result_at_another_address(size, addresses):
    from kbench.timing import gpu

    seen = set()

    def kernel():
        result = torch.ones(size, dtype=torch.int8, device="cuda")
        if torch.cuda.is_current_stream_capturing():
            seen.add(result.data_ptr())

    timer = gpu.GraphTimer.capture(
        rounds.Calls(TimedCall(kernel), TimedCall(lambda: torch.ones(1, device="cuda"))), GpuMonitor(None)
    )
    times = timer.time_calls(rounds.ALONE)
    assert (timer.name, len(seen)) == ("graph", addresses) and len(times.kernel) >= rounds.EVENT_PACE.min_rounds


@pytest.mark.parametrize(("false", "is_all_true"), [("none", True), ("first", False)])
def test_what_is_timed_is_the_case_itself_and_not_the_fresh_values(monkeypatch, false, is_all_true):
    table, timed = BuiltInTable("is_all_true"), []

    def time_calls(timer, take_turn):
        timed.append(bool(timer.calls.kernel.run()))
        return Rounds((1.0,), (1.0,))

    monkeypatch.setattr("kbench.timing.cpu.CpuTimer.time_calls", time_calls)
    monkeypatch.setattr(ceiling, "_cpu_stream_gbps", lambda: {2**20: 50.0})
    outcome = make_runner(EagerTorch(table, "torch")).run(table.cases()[f"contiguous/4096/false={false}"])
    assert (timed, outcome.timing.bytes) == ([is_all_true], 4097 if is_all_true else 2)


@pytest.mark.parametrize(("is_worn_out", "cause"), [(False, "wrong-graph-replay"), (True, "wrong-on-later-calls")])
def test_a_wrong_replay_is_blamed_on_the_graph_only_if_plain_calls_are_still_right(is_worn_out, cause):
    op, signs = Op(torch.neg, sweeps=[sweep("a", shape=[(9,)])]), [-1]
    checker = check(op, op.cases()["a/9"], lambda x: x * signs[-1])
    signs += [1] * is_worn_out
    with pytest.raises(WrongResult) as wrong:
        checker.check_after_timing(Timed(checker.fixture.guarded.inputs, Replay(lambda: None, torch.zeros(9))))
    assert wrong.value.outcome.cause.value == cause
