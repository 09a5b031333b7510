"""Verdicts on runs whose truth is known."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from kbench.compare import estimates, significance
from kbench.compare.verdicts import Basis
from kbench.model.errors import UsageError
from kbench.results.arrays import rounds_matrix
from kbench.results.reader import load_results
from tests.support.commands import ROOT
from tests.support.runs import changed, judged, news, run, scaled, untimed

BASE, NEW = run(1), run(2)
EVERY = [row.case for row in BASE]


def test_unchanged_code_is_the_same():
    comparison = judged(BASE, NEW)
    assert (news(comparison), comparison.fails, comparison.notes) == ({}, False, [])


@pytest.mark.parametrize("name", ["h100.csv", "epyc-2-cores.csv"])
def test_a_real_file_is_the_same_as_itself(name):
    rows = load_results(ROOT / "results" / name).rows
    assert news(judged(rows, rows)) == {}


def test_changes_come_worst_first_with_their_intervals_and_a_mean():
    new = scaled(scaled(scaled(NEW, ["c1"], time_us=1.1), ["c2"], time_us=1.5), ["c3"], time_us=0.8)
    comparison = judged(BASE, new)
    assert list(news(comparison).items()) == [("c2", "regressed"), ("c1", "regressed"), ("c3", "improved")]
    assert comparison.fails
    low, high = comparison.entries[1].changes[0].interval
    assert 1.08 < 1 + low < 1.1 < 1 + high < 1.12
    assert comparison.means[0].change == pytest.approx((1.1 * 1.5 * 0.8) ** (1 / 30) - 1, abs=0.001)


def test_an_improvement_is_no_failure():
    assert not judged(BASE, scaled(NEW, time_us=0.5)).fails


@pytest.mark.parametrize(("threshold", "verdicts"), [(0.05, {}), (0.02, {"c0": "regressed"})])
def test_a_significant_change_must_pass_the_threshold(threshold, verdicts):
    assert news(judged(BASE, scaled(NEW, ["c0"], time_us=1.035), threshold=threshold)) == verdicts


@pytest.mark.parametrize(("factor", "fails"), [(1.2, False), (2, True)])
def test_a_change_must_pass_the_floor(factor, fails):
    base, new = run(1, time_us=2), run(2, time_us=2)
    assert judged(base, scaled(new, time_us=factor)).fails is fails


def test_noisy_rounds_are_inconclusive():
    new = [replace(NEW[0], time_us=120, rounds_us=(70, 80, 100, 120, 140, 170, 200)), *NEW[1:]]
    comparison = judged(BASE, new)
    assert (news(comparison), comparison.fails) == ({"c0": "inconclusive"}, False)


def test_one_disturbed_round_neither_makes_nor_masks_a_regression():
    new = [replace(row, rounds_us=(900, *row.rounds_us[1:])) for row in scaled(NEW, ["c0"], time_us=1.25)]
    assert [entry.case for entry in judged(BASE, new).entries if entry.fails] == ["c0"]


def test_what_is_significant_alone_is_not_among_many():
    base, new = run(1, 1000, jitter=0.03), run(2, 1000, jitter=0.03)
    alone = [index for index in range(40) if judged([base[index]], scaled([new[index]], time_us=1.09)).fails]
    among_many = [index for index in alone[:10] if judged(base, scaled(new, [f"c{index}"], time_us=1.09)).fails]
    assert len(alone) >= 10
    assert len(among_many) < 5


def test_luck_that_the_rounds_do_not_show_raises_few_alarms():
    runs = [run(seed, 60, luck=0.06, timer="cpu") for seed in range(41)]
    assert sum(judged(runs[index], runs[index + 1]).fails for index in range(40)) <= 1


def test_a_slowdown_of_a_whole_operator_shows_through_that_luck():
    base, new = (run(seed, 60, luck=0.04, timer="cpu") for seed in (1, 2))
    failing = [entry for entry in judged(base, scaled(new, time_us=1.2)).entries if entry.fails]
    assert len(failing) > 30
    assert any(entry.changes[0].with_group for entry in failing)


def test_host_cost_is_judged_too():
    (worst, *_) = judged(BASE, scaled(NEW, ["c4"], host_us=1.5)).entries
    assert (worst.case, worst.fails) == ("c4", True)
    assert [(each.metric, each.verdict.value) for each in worst.changes] == [("host", "regressed"), ("time", "same")]


def test_drift_is_cancelled_and_named_and_hides_nothing():
    drifted = scaled(NEW, time_us=1.15, ref_us=1.15)
    comparison = judged(BASE, scaled(drifted, ["c0"], time_us=1.2))
    assert news(comparison) == {"c0": "regressed"}
    change = comparison.entries[0].changes[0]
    assert (change.change, change.raw_change) == pytest.approx((0.2, 0.38), abs=0.01)
    assert "moved +15%" in comparison.notes[0]


@pytest.mark.parametrize("only", [None, ["c0"]])
@pytest.mark.parametrize("factor", [0.3, 0.85, 0.93, 1.2, 3])
def test_a_control_that_moves_alone_invents_no_change(only, factor):
    assert not {"regressed", "improved"} & set(news(judged(BASE, scaled(NEW, only, ref_us=factor))).values())


@pytest.mark.parametrize(("only", "factor"), [(["c0"], 1.2), (EVERY[:12], 1.2), (EVERY[:15], 2), (None, 2)])
def test_an_implausible_control_hides_no_change(only, factor):
    comparison = judged(BASE, scaled(NEW, only, time_us=factor, ref_us=factor))
    assert news(comparison) == dict.fromkeys(only or EVERY, "regressed")
    assert comparison.entries[0].changes[0].basis is Basis.CONTROL_MOVED
    assert "control moved implausibly" in comparison.notes[0]


@pytest.mark.parametrize(
    ("columns", "note"), [({"torch": "2.12.0"}, "2.11.0 against 2.12.0"), ({"timer": "do_bench"}, "timer differs")]
)
def test_another_torch_or_timer_means_raw_times(columns, note):
    comparison = judged(BASE, changed(scaled(NEW, time_us=1.1, ref_us=1.1), **columns))
    assert news(comparison) == dict.fromkeys(EVERY, "regressed")
    assert note in comparison.notes[0]


@pytest.mark.parametrize("slowed", [["c0"], EVERY[:15]])
def test_what_another_torch_does_to_its_own_times_hides_nothing(slowed):
    new = changed(scaled(scaled(NEW, EVERY[::2], ref_us=0.5), slowed, time_us=1.2), torch="2.12.0")
    assert news(judged(BASE, new)) == dict.fromkeys(slowed, "regressed")


def test_raw_times_of_a_noisy_machine_raise_few_alarms():
    runs = [run(seed, 60, luck=0.2, timer="cpu", torch=str(seed)) for seed in range(11)]
    assert sum(judged(runs[index], runs[index + 1]).fails for index in range(10)) <= 1


@pytest.mark.parametrize(
    ("before", "after", "verdict", "fails"),
    [
        ("pass", "fail", "broken", True),
        ("pass", "error", "broken", True),
        ("fail", "fail", "broken", True),
        ("skip", "error", "broken", True),
        (None, "fail", "broken", True),
        ("pass", "skip", "missing", True),
        ("fail", "skip", "missing", True),
        ("pass", None, "missing", True),
        ("fail", None, "missing", True),
        ("skip", None, "missing", False),
        ("error", "pass", "fixed", False),
        (None, "pass", "added", False),
        ("skip", "pass", "added", False),
        ("skip", "skip", "same", False),
        ("pass", "pass", "same", False),
    ],
)
def test_statuses(before, after, verdict, fails):
    base, new = (
        [*rows[1:], *([untimed(rows[0], status)] if status else [])] for rows, status in ((BASE, before), (NEW, after))
    )
    comparison = judged(base, new)
    assert (news(comparison).get("c0", "same"), comparison.fails) == (verdict, fails)
    assert judged(base, new, allow_missing=True).fails is (verdict == "broken")


def test_a_run_with_no_times_is_not_called_the_same():
    comparison = judged(BASE, list(map(untimed, NEW)))
    assert news(comparison) == dict.fromkeys(EVERY, "inconclusive")
    assert "speed was not judged" in comparison.notes[0]


@pytest.mark.parametrize(
    ("selection", "absent", "due"),
    [
        ("{}", {}, True),
        ('{"ops":["sub"]}', {"op": "other"}, False),
        ("{}", {"op": "other"}, True),
        ('{"dtypes":["bf16"]}', {"dtype": "fp32"}, False),
        ('{"dtypes":["bf16"]}', {}, True),
        ('{"layouts":["padded","contiguous"]}', {"layout": "stepped"}, False),
        ('{"layouts":["padded","contiguous"]}', {"layout": "stepped+padded"}, True),
        ('{"shapes":["4096x4096"]}', {"shape": "8"}, False),
        ('{"shapes":["4096x4096"]}', {"suite": "full"}, True),
        ('{"keywords":["C"]}', {"case": "x"}, False),
        ('{"keywords":["C"]}', {"case": "xc"}, True),
        ('{"keywords":["c1"]}', {"case": "c100"}, False),
        ('{"keywords":["c1","gone"]}', {"case": "gone", "suite": "full"}, True),
        ('{"suite":"smoke"}', {}, False),
        ('{"suite":"smoke"}', {"suite": "smoke"}, True),
        ("{}", {"suite": "full"}, False),
        ("{}", {"suite": "", "selection": '{"suite":"full"}'}, False),
        ("{}", {"suite": "", "selection": '{"suite":"smoke"}'}, True),
        ("{}", {"selection": '{"shapes":["4096x4096"]}'}, False),
        ("{}", {"backend": "cuda"}, True),
        ("{}", {"backend": "torch"}, False),
        ("{}", {"backend": "cpu"}, False),
        ('{"backends":["triton"]}', {"backend": "cuda"}, False),
    ],
)
def test_an_absent_row_fails_only_if_it_was_selected(selection, absent, due):
    comparison = judged([*BASE, replace(BASE[0], **{"case": "gone", **absent})], changed(NEW, selection=selection))
    assert comparison.fails is due
    assert any("outside the selection" in note for note in comparison.notes) is not due


@pytest.mark.parametrize("selection", ["", '{"a_later_filter":1}'])
def test_an_unknown_selection_lists_absent_rows_without_failing(selection):
    comparison = judged(BASE, changed(NEW[1:], selection=selection))
    assert (news(comparison), comparison.fails) == ({"c0": "missing"}, False)
    assert "does not say what was selected" in comparison.notes[0]


@pytest.mark.parametrize("selection", ["{", "[]", '{"ops":"sub"}', '{"suite":"big"}', '{"shapes":["x"]}'])
def test_a_damaged_selection_is_named(selection):
    with pytest.raises(UsageError, match="cannot read new: the selection"):
        judged(BASE, changed(NEW, selection=selection))


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"op": "mul"}, r"no row in common: their operators differ \(sub against mul\)"),
        ({"backend": "cpu"}, r"no row in common: their backends differ \(triton against cpu\)"),
        ({"hardware": "Another"}, "different hardware: A GPU, 2 threads against Another, 2 threads"),
        ({"threads": 8}, "different hardware: A GPU, 2 threads against A GPU, 8 threads"),
    ],
)
def test_files_that_cannot_be_compared(columns, cause):
    with pytest.raises(UsageError, match=cause):
        judged(changed(BASE, threads=2), changed(NEW, **{"threads": 2, **columns}))


def test_the_cpu_under_the_interpreter_may_differ():
    base, new = (
        [*rows, replace(untimed(rows[0]), backend="interpret", hardware=cpu)] for rows, cpu in ((BASE, "a"), (NEW, "b"))
    )
    assert judged(base, new).notes == []


def test_different_hardware_can_be_allowed_and_is_still_named():
    comparison = judged(BASE, changed(NEW, hardware="Another"), allow_different_hardware=True)
    assert "A GPU against Another" in comparison.notes[0]


def test_welchs_test_and_the_correction_agree_with_scipy():
    random = np.random.default_rng(0)
    base, new = random.normal(0, 0.01, (50, 7)), random.normal(0.02, 0.02, (50, 5))
    ours = estimates.difference(estimates.means(rounds_matrix(new.tolist(), 9)), estimates.means(base))
    p_values = significance._p_value(*ours)
    assert p_values == pytest.approx(stats.ttest_ind(new, base, axis=1, equal_var=False, alternative="greater").pvalue)

    expected = stats.false_discovery_control(p_values) <= significance.FALSE_ALARM_RATE
    found, unknown = significance._discoveries([p_values, np.array([math.nan])])
    assert 0 < expected.sum() < 50
    assert (list(found), list(unknown)) == (list(expected), [False])


def test_the_worked_example_of_the_method():
    def row(time_us, ref_us):
        rounds = (time_us, time_us + 1, time_us - 1, time_us, time_us)
        return replace(BASE[0], time_us=time_us, rounds_us=rounds, ref_us=ref_us, ref_rounds_us=(ref_us,) * 5)

    change = judged([row(100, 120)], [row(115, 123.6)]).entries[0].changes[0]
    assert change.verdict.value == "regressed"
    assert (change.change, *change.interval) == pytest.approx((0.117, 0.100, 0.133), abs=0.0005)
