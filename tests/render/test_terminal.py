from dataclasses import replace
from pathlib import Path

import pytest

from kbench.render.console import make_console
from kbench.render.failures import print_failures
from kbench.render.summary import print_summary
from kbench.render.timings import print_timings
from kbench.results.schema import Row
from tests.support.runs import save

ROW = Row(op="sub", case="a/16/bf16", backend="cpu", shape="16", time_us=1.5, rounds_us=(1.25, 1.5, 2.0))

LARGE = replace(
    ROW, case="channels-last/96x256x56x56/bf16", time_us=12345.6, ref_us=49382.4, speedup=4.0, bytes=10**8,
    gbps=4093.2, ceiling_share=0.97, host_us=78.6, ref_host_us=9.1, hardware="A GPU",
)  # fmt: skip
SMALL = replace(LARGE, case="small", bytes=100, speedup=0.25)


def shown(capsys, width, draw):
    console = make_console()
    console.width = width
    draw(console)
    return capsys.readouterr().out


@pytest.mark.parametrize("width", [80, 120])
def test_a_row_fits_one_line_with_nothing_cut(capsys, width):
    lines = shown(capsys, width, lambda console: print_timings(console, [LARGE], False)).splitlines()
    assert max(map(len, lines)) <= width
    assert [LARGE.case, "12346", "49382", "4.00x", "4093", "97%", "78.6"] in [line.split()[:7] for line in lines]


def test_many_small_cases_share_a_line_unless_all_are_asked_for(capsys):
    rows = [LARGE, *[SMALL] * 40]
    assert "40 small cases" in shown(capsys, 80, lambda console: print_timings(console, rows, False))
    assert shown(capsys, 80, lambda console: print_timings(console, rows, True)).count("0.25x") == 40


def test_the_summary_gives_losses_beside_wins(capsys):
    rows = [LARGE, SMALL, replace(ROW, status="fail"), replace(ROW, backend="interpret", time_us=None)]
    assert shown(capsys, 80, lambda console: print_summary(console, rows)).splitlines() == [
        "sub on cpu: 2 passed, 1 failed",
        "  geometric-mean speedup: 1.00x on 2 cases, 4.00x on the 1 of 1 MB or more",
        "sub on interpret: 1 passed (not timed)",
    ]


def test_each_operator_is_summed_up_apart_with_its_worst_margin(capsys):
    margins = {"a": [0.0, 0.0], "b": [0.25, 0.5, None], "c": [0.5, 12.0], "d": [float("inf")]}
    rows = [replace(ROW, op=op, margin=margin) for op, of_op in margins.items() for margin in of_op]
    lines = shown(capsys, 80, lambda console: print_summary(console, rows)).splitlines()
    assert lines[::2] == [f"{op} on cpu: {len(of_op)} passed" for op, of_op in margins.items()]
    assert [line.split()[2] for line in lines[1::2]] == ["0", "0.50", "12.00", "infinite"]


def test_a_flood_of_failures_is_cut_short_and_counted(capsys):
    rows = [replace(ROW, status="error", cause="exception", location=f"my.py:{line}") for line in range(25)]
    text = shown(capsys, 80, lambda console: print_failures(console, rows, False))
    assert text.count("ERROR") == 10
    assert "15 more" in text


def test_each_piece_of_advice_is_given_once(kbench):
    raised = {"status": "error", "cause": "exception", "stage": "kernel", "time_us": None, "rounds_us": ()}
    rows = [replace(ROW, op=op, case=f"c{n}", timer="do_bench") for op in "abc" for n in range(40)]
    rows += [replace(ROW, op=op, case=f"e{n}", location=f"my.py:{n}", **raised) for op in "abc" for n in range(5)]
    text = kbench("report", save(Path("a.csv"), rows))[1]
    advice = ("--all-rows", "NotImplementedError", "under 1 MB", "Not capturable")
    assert [text.count(each) for each in advice] == [1, 1, 1, 1]
