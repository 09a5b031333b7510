"""`kbench run` in each format."""

import json
import re
from statistics import median
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from kbench.results.schema import COLUMNS
from tests.support.commands import run_here
from tests.support.runs import HOSTILE

SHOWN = HOSTILE.replace("\x1b", r"\x1b")

TABLE = f"""
from kbench.spec import Op, sweep

def kernel(x):
    if len(x) == 2:
        raise NotImplementedError({HOSTILE!r})
    if len(x) == 3:
        raise ValueError({HOSTILE!r})
    return x + 1 + (len(x) == 4)

OP = Op(lambda x: x + 1, impls={{"mine": kernel}}, sweeps=[sweep("n", shape=[1, 2, 3, 4])])
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "inc.py").write_text(TABLE)
    arguments = ("run", "--cases", "inc.py", "--device", "cpu", "--shrink", 0, "--out", "out.csv")
    return lambda *more, **environment: run_here(*arguments, *more, cwd=tmp_path, **environment)


def test_json_is_one_object_with_the_files_columns(run):
    done = run("--format", "json")
    report = json.loads(done.stdout, parse_constant=pytest.fail)
    assert (done.returncode, list(report), report["passed"]) == (1, ["passed", "counts", "rows"], False)
    assert report["counts"] == {"pass": 1, "fail": 1, "error": 1, "skip": 1}
    passed, skipped, raised, failed = report["rows"]
    assert tuple(passed) == COLUMNS
    assert [row["cause"] for row in report["rows"]] == ["", "not-implemented", "exception", "wrong-values"]
    assert (passed["margin"], passed["first_index"]) == (0, None)
    assert median(passed["rounds_us"]) == pytest.approx(passed["time_us"], rel=1e-4)
    assert (failed["wrong_elements"], failed["first_index"], failed["margin"] > 1, failed["time_us"]) == (
        4,
        [0],
        True,
        None,
    )
    assert (raised["error"], raised["location"], skipped["detail"]) == (
        "ValueError",
        "inc.py:8",
        f"not implemented: {SHOWN}",
    )
    assert "Results: out.csv" in done.stderr


@pytest.mark.parametrize(
    ("case", "status", "headline"), [("n/1", 0, "PASS"), ("n/2", 2, "NOT JUDGED"), ("n/4", 1, "FAIL")]
)
def test_every_format_agrees_with_the_exit_status(run, case, status, headline):
    as_json, as_junit, as_markdown = (
        run("-k", case, "--no-time", "--format", x) for x in ("json", "junit", "markdown")
    )
    assert [each.returncode for each in (as_json, as_junit, as_markdown)] == [status] * 3
    assert json.loads(as_json.stdout)["passed"] is (status == 0)
    totals = ElementTree.fromstring(as_junit.stdout).attrib
    assert (totals["failures"] == totals["errors"] == "0") is (status == 0)
    assert as_markdown.stdout.startswith(f"## kbench: {headline}\n")


def test_junit_has_a_test_for_each_row(run):
    root = ElementTree.fromstring(run("--format", "junit").stdout.encode("ascii"))
    assert [root.get(each) for each in ("tests", "failures", "errors", "skipped")] == ["4", "1", "1", None]
    assert sum(int(each.get("skipped")) for each in root) == 1
    results = {test.get("name"): [(each.tag, each.get("type")) for each in test] for test in root.iter("testcase")}
    assert results == {
        "n/1": [],
        "n/2": [("skipped", "not-implemented")],
        "n/3": [("error", "exception")],
        "n/4": [("failure", "wrong-values")],
    }
    assert SHOWN in root.find(".//error").get("message")
    assert re.fullmatch(r"wrong values: .*\nTo repeat it: kbench run inc -k n/4 .*", root.find(".//failure").text)


def test_markdown_has_failures_and_times_and_no_markup_of_the_users(run):
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(run("--format", "markdown").stdout)
    inline = [child for token in tokens for child in token.children or []]
    assert {child.type for child in inline} == {"text", "code_inline", "strong_open", "strong_close"}
    texts = [child.content for child in inline]
    assert sum(SHOWN in each for each in texts) == 2
    assert {"wrong-values", "n/1", "speedup", "1 passed, 1 failed, 1 error, 1 skipped"} <= set(texts)


def test_a_pipe_gets_notes_and_no_progress(project):
    command = ("run", "--cases", "tables/mixed.py", "-k", "number=23", "--no-time", "--device", "cpu")
    done = run_here(*command, cwd=project, FORCE_COLOR="1")
    assert ("Shrunk to" in done.stdout, done.stderr) == (True, "")


def test_a_warning_about_several_tables_is_one_note(run, tmp_path):
    (tmp_path / "other.py").write_text(TABLE)
    notes = run("--cases", "other.py", "-k", "n/1", "--no-time").stderr.splitlines()
    assert [note.partition(" is ")[0] for note in notes] == ["every input of inc, other"]
