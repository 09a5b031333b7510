"""Verdicts from kernel times and peak memory, under bursts of noise, and what a pass says that it could have seen."""

import json
import random
from dataclasses import replace

import pytest

from kbench.render.comparison.formats import as_table
from tests.support.runs import changed, judged, news, run, save, scaled

TRACED = {"time_us": 54.0, "kernel_us": 50.0}


def lead(comparison, case):
    return next(entry.changes[0].metric for entry in comparison.entries if entry.case == case)


def test_three_percent_of_a_kernel_time_is_caught_though_the_time_hides_it():
    base, new = run(0, **TRACED), run(1, **TRACED)
    assert not news(judged(base, new, threshold=0.02))
    slower = judged(base, scaled(new, {"c3"}, kernel_us=1.03), threshold=0.02)
    assert (news(slower), lead(slower, "c3")) == ({"c3": "regressed"}, "kernel")


@pytest.mark.parametrize(("column", "metric"), [("time_us", "time"), ("host_us", "host")])
def test_gaps_and_host_cost_are_caught_beside_a_kernel_time(column, metric):
    base, new = run(0, **TRACED), run(1, **TRACED)
    slower = judged(base, scaled(new, {"c3"}, **{column: 2}), threshold=0.02)
    assert (news(slower), lead(slower, "c3")) == ({"c3": "regressed"}, metric)


def test_a_host_cost_that_varies_more_than_torchs_seldom_raises_an_alarm():
    noise = random.Random(0)

    def noisy_run(seed):
        rows = run(seed, cases=12, **TRACED)
        for row in list(rows):
            busy, own = noise.lognormvariate(0, 0.04), noise.lognormvariate(0, 0.08)
            rows = scaled(rows, {row.case}, host_us=busy * own, ref_host_us=busy)
        return rows

    pairs = [(noisy_run(seed), noisy_run(seed + 100)) for seed in range(60)]
    assert sum(judged(*pair).fails for pair in pairs) <= 3
    assert all(judged(base, scaled(new, {"c3"}, host_us=3)).fails for base, new in pairs[:10])


def test_an_older_file_is_compared_by_its_times():
    comparison = judged(run(0, time_us=54.0), scaled(run(1, **TRACED), {"c3"}, time_us=1.1))
    assert (news(comparison), lead(comparison, "c3")) == ({"c3": "regressed"}, "time")
    assert "only one side has a kernel time: 30 cases" in " ".join(comparison.notes)


@pytest.mark.parametrize(("timer", "time_us"), [("cpu", 100.0), ("graph", 5.0), ("do_bench", 100.0)])
@pytest.mark.parametrize("only", [{"c3"}, None], ids=["one case", "the whole run"])
def test_a_burst_that_doubles_torch_too_is_no_regression(timer, time_us, only):
    base, new = (run(seed, timer=timer, time_us=time_us, luck=0.01) for seed in (0, 1))
    assert not judged(base, scaled(new, only, time_us=2.2, ref_us=2)).fails
    assert judged(base, scaled(new, only, time_us=2.2)).fails


@pytest.mark.parametrize(("luck", "timer"), [(0.002, "graph"), (0.03, "cpu")])
def test_a_pass_says_what_would_have_shown(luck, timer):
    base, new = (run(seed, luck=luck, timer=timer) for seed in (0, 1))
    comparison = judged(base, new)
    least = comparison.sensitivity.typical
    assert "would have shown" in as_table(comparison, False)

    def caught(slowdown):
        return sum(judged(base, scaled(new, {row.case}, time_us=1 + slowdown)).fails for row in new[:10])

    assert caught(least) >= 8 and caught(least / 2) <= 4


def test_one_cpu_case_may_be_unlucky_for_a_whole_run_but_not_all_of_them():
    base, new = (run(seed, timer="cpu", luck=0.02) for seed in (0, 1))
    assert not judged(base, scaled(new, {"c4"}, time_us=1.2)).fails
    assert judged(base, scaled(new, {"c4"}, time_us=1.8)).fails
    assert judged(base, scaled(new, time_us=1.2)).fails


def test_growth_of_peak_memory_fails(kbench, tmp_path):
    base = changed(run(0), peak_bytes=10**7, ref_peak_bytes=10**7)
    assert not judged(base, changed(base, peak_bytes=10**7 + 10**5)).fails
    assert not judged(base, changed(base, peak_bytes=None)).fails
    assert not judged(base, changed(base, peak_bytes=2 * 10**7, ref_peak_bytes=2 * 10**7, torch="9")).fails
    files = (
        save(tmp_path / "a.csv", base),
        save(tmp_path / "b.csv", [replace(base[0], peak_bytes=3 * 10**7), *base[1:]]),
    )
    for format_ in ("table", "markdown", "junit", "json"):
        status, shown, _ = kbench("compare", *files, "--format", format_)
        assert status == 1 and "peak memory grew from 10.00 to 30.00 MB" in shown
    assert json.loads(shown)["cases"][0]["time"]["verdict"] == "same"
