"""What the user sees of a long case, and whose time it is."""

import json
from pathlib import Path

from kbench.formats.implementations import TableKernel
from kbench.model.outcome import Stage
from kbench.model.progress import Activity, Progress
from kbench.render.console import make_console
from kbench.render.progress import Lines
from kbench.runner import Runner
from kbench.runs.executors.deadline import Deadline
from kbench.runs.executors.long_job import LongJob
from kbench.spec import Tensor
from tests.support.checks import TableInMemory, make_job, one_call


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def test_a_kernel_is_charged_only_for_its_own_stages():
    deadline = Deadline(10, clock := Clock())
    own = [(Stage.COMPARING, 500), (Stage.STARTING, 500)]
    for stage, seconds in [(Stage.REFERENCE, 9), (Stage.KERNEL, 4), (Stage.REFERENCE, 9), *own]:
        deadline.enter(stage)
        clock.now += seconds
        assert deadline.left_s > 0
    deadline.enter(Stage.TIMING)
    assert (deadline.left_s, deadline.limit_s) == (6, 10)
    deadline.enter(Stage.REFERENCE)
    assert deadline.left_s == 10


def test_the_tolerance_may_take_any_time_while_it_makes_progress():
    deadline = Deadline(10, clock := Clock())
    deadline.enter(Stage.REFERENCE)
    for _ in range(5):
        deadline.note_progress()
        clock.now += 800
        assert deadline.left_s > 0
    clock.now += 800
    assert (deadline.left_s < 0, deadline.limit_s) == (True, 900)


def test_a_stage_is_announced_again_after_an_activity_so_that_its_limit_applies():
    op, news = one_call(abs, Tensor((4,), "fp32"), impls={"kernel": abs}), []
    runner = Runner(make_job(TableKernel(TableInMemory("op", Path("op.py"), op), "kernel")), news.append)
    fixture = runner.fixture(op.cases()["a"])
    fixture.set_up().standard.workspace.report("piece 1 of 2")
    fixture.enter(Stage.REFERENCE)
    assert news[-3:] == [Stage.REFERENCE, Activity("piece 1 of 2"), Stage.REFERENCE]


def test_a_job_is_shown_only_after_a_while_and_once_while_it_is_timed():
    shown, progress = [], Progress()
    progress.lingering = lambda job, activity, seconds: shown.append((seconds, activity))
    watch = LongJob("job", progress, clock := Clock())
    for clock.now, stage, activity in [
        (1, Stage.INPUTS, ""),
        (2, Stage.KERNEL, ""),
        (2.5, Stage.KERNEL, ""),
        (3, Stage.COMPARING, "piece 3 of 8"),
        *((second, Stage.TIMING, "") for second in (4, 5, 6)),
    ]:
        watch(stage, activity)
    assert shown == [(2, "running the kernel"), (3, "piece 3 of 8"), (4, "timing")]


def test_a_log_gets_ever_fewer_lines(capsys):
    lines = Lines(make_console(stderr=True), clock := Clock())
    for clock.now in range(2, 201):
        lines.lingering("job", "working", clock.now)
    assert capsys.readouterr() == ("", "".join(f"job, after {s} s: working\n" for s in (5, 10, 20, 40, 80, 140, 200)))


def test_a_run_reports_stages_and_activities_on_stderr_alone(kbench, monkeypatch):
    for name in (
        "runs.executors.long_job._QUIET_S",
        "runs.executors.long_job._INTERVAL_S",
        "render.progress._MAX_QUIET_S",
    ):
        monkeypatch.setattr(f"kbench.{name}", 0)
    Path("t.py").write_text(
        "from kbench.spec import Op, sweep\n"
        "OP = Op(lambda x: x.sum(0), impls={'k': lambda x: x.flip(0).sum(0)}, sweeps=[sweep('a', shape=[(99, 9)])])"
    )
    status, stdout, stderr = kbench("run", "--cases", "t.py", "--no-time", "--device", "cpu", "--format", "json")
    assert (status, bool(json.loads(stdout))) == (0, True)
    assert "t k a/99x9, after " in stderr
    assert " s: running the kernel\n" in stderr
    assert " s: the reference in float64\n" in stderr
