import random
from dataclasses import replace

import pytest

import kbench as api
from kbench.results.schema import with_rates
from tests.support.runs import changed, run, save, timed_row, untimed


def shown(kbench, tmp_path, rows):
    return kbench("report", save(tmp_path / "a.csv", rows))[1]


def test_a_table_shows_kernel_time_and_says_so(kbench, tmp_path):
    text = shown(kbench, tmp_path, run(0, 1, time_us=5.4, kernel_us=1.5, jitter=0, bytes=3000))
    assert "Kernel times are" in text and " 1.50   1.80    1.20x   2.0 " in text
    assert api.read_results(tmp_path / "a.csv").gbps[0] == pytest.approx(3000 / 5.4 / 1e3, rel=1e-4)


@pytest.mark.parametrize(("moved", "bound", "share"), [(10**6, "compute", 0.5), (10**8, "memory", 0.25)])
def test_the_lesser_limit_binds(kbench, tmp_path, moved, bound, share):
    row = run(0, 1, kernel_us=100.0, jitter=0, bytes=moved)[0]
    row = with_rates(replace(row, flops=10**10, peak_tflops=200.0 if bound == "compute" else 800.0))
    assert (row.tflops, row.bound, row.roofline_share) == (100, bound, share)
    assert f"{share:.0%} {bound[0]}" in shown(kbench, tmp_path, [row])


@pytest.mark.parametrize("count", [2, 4, 9])
def test_implementations_stand_side_by_side_in_80_columns(kbench, tmp_path, count):
    noise, case = random.Random(0), "channels-last/2x256x56x56/bf16"
    rows = [timed_row(case, noise, 10.0 + 20 * n, jitter=0, backend=f"implementation_{n}") for n in range(count)]
    rows += [replace(rows[0], case="other"), untimed(replace(rows[1], case="other"), "fail", "wrong")]
    lines = shown(kbench, tmp_path, rows).partition("sub: A GPU")[2].partition("\N{BULLET} marks")[0].splitlines()
    own = [line.split() for line in lines if line.startswith(case)]
    assert max(map(len, lines)) <= 80 and own[0][1:4] == ["\N{BULLET}", "10.0", "30.0"]
    assert sum(len(each) - 1 for each in own) == count + 2  # with torch, and the mark
    assert any(line.split()[:4] == ["other", "\N{BULLET}", "10.0", "fail"] for line in lines)


def test_a_cpu_and_a_gpu_do_not_share_a_table_and_a_row_with_no_kernel_time_is_marked(kbench, tmp_path):
    on_cpu = run(0, 1, backend="cpu", timer="cpu", device="cpu")
    text = shown(kbench, tmp_path, [*run(0, 1, kernel_us=90.0), run(0, 2)[1], *on_cpu])
    assert "sub on triton: A GPU" in text and "sub on cpu: A GPU" in text
    assert "c1~" in text and "c0~" not in text


def test_why_there_is_no_kernel_time_is_said_once(kbench, tmp_path):
    rows = changed([*run(0, 3), *run(0, 3, op="other")], remarks="no-tracer")
    assert shown(kbench, tmp_path, rows).count("no kernel time") == 1
