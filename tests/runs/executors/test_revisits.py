import pytest

import kbench
from kbench.results.writer import ResultWriter
from kbench.runs.executors.revisits import join_visits
from tests.support.runs import run, scaled, untimed


def test_a_visit_in_a_burst_is_left_out_and_the_others_are_join_visits():
    first, second, third = (run(seed, 1, timer="cpu")[0] for seed in range(3))
    (burst,) = scaled([first], time_us=2, ref_us=2)
    row = join_visits([burst, second, third])
    assert tuple(row.rounds_us) == second.rounds_us + third.rounds_us
    assert tuple(row.ref_rounds_us) == second.ref_rounds_us + third.ref_rounds_us
    assert (len(row.host_rounds_us), row.time_us) == (21, pytest.approx(100, rel=0.01))


def test_a_failure_on_a_later_visit_stands_and_a_skip_does_not():
    (row,) = run(0, 1)
    assert join_visits([row, untimed(row, "fail"), row]).status == "fail"
    assert join_visits([row, untimed(row, "skip")]).time_us == row.time_us


def test_revised_rows_replace_the_last_ones(tmp_path):
    rows, writer = run(0, 3), ResultWriter(tmp_path / "a.csv", "")
    for row in rows:
        writer.write(row)
    writer.revise(scaled(rows[1:], time_us=2))
    writer.close()
    assert list(kbench.read_results(tmp_path / "a.csv").time_us.round(-1)) == [100, 200, 200]
    assert [each.name for each in tmp_path.iterdir()] == ["a.csv"]


BURST = """
import time, torch
from kbench.spec import Op, sweep

seen = []

def neg(x):
    seen.extend([len(x)] * (len(x) not in seen))
    time.sleep(0.002 * (len(seen) == 1))  # until the second case begins
    return -x

NEG = Op(torch.neg, impls={"mine": neg}, sweeps=[sweep("a", shape=[(n,) for n in range(1, 21)])])
"""


@pytest.mark.slow
def test_a_run_visits_each_case_again(tmp_path):
    (tmp_path / "burst.py").write_text(BURST)
    rows = kbench.run(cases=str(tmp_path / "burst.py"), device="cpu", out=str(tmp_path / "a.csv"))
    assert max(rows.rounds_us[0]) < 2000
    assert list(kbench.read_results(tmp_path / "a.csv").time_us) == list(rows.time_us)
