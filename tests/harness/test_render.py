from dataclasses import replace

import pytest

from kbench.render.console import make_console
from kbench.render.summary import print_problems, print_summary
from kbench.render.timings import print_timings

from .test_results import ROW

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
    text = " ".join(shown(capsys, 80, lambda console: print_summary(console, rows)).split())
    assert "cpu: 2 passed, 1 failed; geometric-mean speedup over torch: sub 1.00x on 2 cases" in text
    assert "4.00x on the 1 of 1 MB or more interpret: 1 passed (not timed)" in text


def test_a_flood_of_failures_is_cut_short_and_counted(capsys):
    rows = [replace(ROW, status="fail", detail=f"cause {index}") for index in range(25)]
    text = shown(capsys, 80, lambda console: print_problems(console, rows, lambda row: "again", False))
    assert text.count("again") == 10
    assert "15 more" in text
