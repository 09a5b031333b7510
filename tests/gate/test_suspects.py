"""What the gate makes of its repeats, with measurements that the test dictates."""

import json
from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from kbench.compare.criteria import Criteria
from kbench.gate import suspects
from kbench.gate.suspects import confirm
from kbench.model.outcome import Cause
from kbench.render.comparison.formats import as_json, as_junit, as_table
from kbench.results.reader import Results
from tests.support.runs import news, run, scaled, untimed


def unchanged(rows):
    return rows


def slowed(rows):
    return scaled(rows, ["c0"], time_us=1.15)


def sped_up(rows):
    return scaled(rows, ["c0"], time_us=0.8)


def broken(cause):
    return lambda rows: [untimed(rows[0], cause.status, f"its {cause.value}", cause.value), *rows[1:]]


@pytest.fixture(params=[False, True], ids=["file", "revision"])
def gate(request):
    def gate(*passes, **noise):
        """Each of `passes` alters one pass's rows, and the last all later ones. Also returns what was repeated."""
        seeds, repeated, saved = count(100 * noise.pop("seed", 0)), [], run(-1, **noise)

        def measure():
            alter = passes[min(len(repeated), len(passes) - 1)]
            return run(next(seeds), **noise) if request.param else saved, alter(run(next(seeds), **noise))

        def remeasure(keys):
            repeated.append(sorted(case for _, case, _ in keys))
            return [pair for pair in zip(*measure(), strict=True) if pair[1].key in keys]

        base, new = (Results("", rows) for rows in measure())
        return confirm(base, new, remeasure, Criteria(), interleaved=request.param), repeated

    return gate


def test_a_clean_run_is_measured_once(gate):
    comparison, repeated = gate(unchanged)
    assert (news(comparison), repeated) == ({}, [])


def test_a_real_slowdown_fails_after_three_repeats_of_itself_alone(gate):
    comparison, repeated = gate(slowed)
    assert (news(comparison), repeated) == ({"c0": "regressed"}, [["c0"]] * 3)
    assert comparison.entries[0].changes[0].repeats == 3


@pytest.mark.parametrize(("factor", "failures"), [(1.1, (9, 10)), (1, (0,))])
def test_a_revisions_gate_of_one_cpu_case_catches_ten_per_cent(factor, failures):
    seeds = count()

    def measure(keys=()):
        base, new = (run(next(seeds), cases=1, luck=0.01, timer="cpu") for _ in range(2))
        return [(base[0], scaled(new, time_us=factor)[0])]

    def fails():
        base, new = (Results("", [row]) for row in measure()[0])
        return confirm(base, new, measure, Criteria(), interleaved=True).fails

    assert sum(fails() for _ in range(10)) in failures


@pytest.mark.parametrize(("factor", "verdict"), [(1.1, "regressed"), (1, "same")])
def test_a_revisions_gate_sees_through_rounds_that_a_busy_process_stalled(factor, verdict):
    seeds = count()

    def stalled(row, rounds):
        times = np.resize(row.rounds_us, 22)
        times[rounds] *= 300  # two OpenMP threads on one core wait a time slice at each barrier
        return replace(row, rounds_us=tuple(times))

    def measure(keys=()):
        base, new = (run(next(seeds), cases=1, luck=0.01, timer="cpu") for _ in range(2))
        return [(stalled(base[0], [2, 7, 13]), stalled(scaled(new, time_us=factor)[0], [4]))]

    base, new = (Results("", [row]) for row in measure()[0])
    (entry,) = confirm(base, new, measure, Criteria(), interleaved=True).entries
    assert entry.verdict.value == verdict


def test_a_fluke_is_cleared(gate):
    comparison, repeated = gate(slowed, unchanged)
    assert (news(comparison), repeated) == ({}, [["c0"]] * 2)


def test_a_real_gain_is_reported_after_one_repeat(gate):
    comparison, repeated = gate(sped_up)
    assert (news(comparison), repeated) == ({"c0": "improved"}, [["c0"]])
    assert "once: 1 case that looked faster." in comparison.notes[-1]


def test_one_lucky_process_is_no_gain(gate):
    assert news(gate(sped_up, unchanged)[0]) == {}


def test_one_lucky_process_does_not_turn_a_slowdown_into_a_gain(gate):
    assert news(gate(sped_up, slowed)[0]) == {"c0": "regressed"}


def test_two_flukes_are_cleared(gate):
    assert not gate(slowed, slowed, unchanged)[0].fails


def test_one_lucky_repeat_does_not_clear_a_large_slowdown(gate):
    def doubled(rows):
        return scaled(rows, ["c0"], time_us=2)

    assert gate(doubled, unchanged, doubled)[0].fails


def test_a_noisy_machine_rarely_fails(gate):
    assert sum(gate(unchanged, seed=seed, luck=0.05, timer="cpu")[0].fails for seed in range(20)) <= 1


@pytest.mark.parametrize("cause", [Cause.WRONG_VALUES, Cause.CRASHED, Cause.EXCEPTION])
def test_a_wrong_result_or_a_crash_stands_even_if_it_happens_once(gate, cause):
    assert news(gate(broken(cause), unchanged)[0]) == {"c0": "broken"}
    (worst, *_) = gate(slowed, broken(cause), unchanged)[0].entries
    assert (worst.verdict.value, worst.reason) == ("broken", f"passed once, then: its {cause.value}")


@pytest.mark.parametrize(
    ("cause", "verdict"),
    [
        (Cause.TIMEOUT, "broken"),
        (Cause.OUT_OF_MEMORY, "broken"),
        (Cause.KILLED, "broken"),
        (Cause.TOO_LARGE, "missing"),
    ],
)
def test_what_a_busy_machine_can_cause_is_forgiven_after_two_passes(gate, cause, verdict):
    transient = broken(cause)
    comparison, _ = gate(transient, unchanged)
    assert news(comparison) == {}
    assert f"its {cause.value}" in comparison.notes[0]
    assert news(gate(transient, unchanged, transient)[0]) == {"c0": verdict}


def jittery(seeds):
    """Multiplies each round of c0 by its own factor of up to ten either way, as a busy machine does."""

    def alter(rows):
        factors = 10 ** np.random.default_rng(next(seeds)).uniform(-1, 1, len(rows[0].rounds_us))
        rounds = factors * rows[0].rounds_us
        return [replace(rows[0], rounds_us=tuple(rounds), time_us=float(np.median(rounds))), *rows[1:]]

    return alter


def test_a_noisy_case_is_measured_until_a_large_slowdown_is_ruled_out(gate):
    comparison, repeated = gate(jittery(count()), unchanged)
    assert (comparison.exit_status, repeated[0]) == (0, ["c0"])


def test_a_case_that_stays_noisy_is_no_pass(gate, monkeypatch):
    def slower(rows, alter=jittery(count())):  # noqa: B008
        return scaled(alter(rows), ["c0"], time_us=1.2)

    monkeypatch.setattr(suspects, "NOISY_BUDGET_S", 0)
    comparison, repeated = gate(slower)
    assert (comparison.exit_status, repeated) == (2, [["c0"]] * suspects.MAX_SUSPECT_REPEATS)
    assert [each.case for each in comparison.entries if each.is_undecided] == ["c0"]
    assert "NO VERDICT" in as_table(comparison, False) and "would have shown" not in as_table(comparison, False)
    assert json.loads(as_json(comparison, False))["passed"] is False
    assert '<error type="inconclusive"' in as_junit(comparison, False)

    monkeypatch.setattr(suspects, "NOISY_BUDGET_S", 1000)
    assert suspects.MAX_SUSPECT_REPEATS < len(gate(slower)[1]) <= suspects.MAX_NOISY_REPEATS
