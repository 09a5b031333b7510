"""`kbench compare` from the command line, in each format."""

import json
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from tests.support.commands import ROOT
from tests.support.runs import HOSTILE, changed, run, save, scaled, untimed

SHOWN = HOSTILE.replace("\x1b", r"\x1b")


@pytest.fixture
def files(tmp_path):
    new = scaled(run(2), ["c1"], time_us=1.25)
    new[0] = untimed(replace(new[0], case=HOSTILE), "fail", HOSTILE)
    return save(tmp_path / "base.csv", run(1)), save(tmp_path / "[b]*new*<i>.csv", changed(new, triton=HOSTILE))


@pytest.mark.parametrize("width", [80, 120])
def test_table(kbench, files, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    status, out, err = kbench("compare", *(file.name for file in files))
    assert (status, err) == (1, "")
    assert max(len(line) for line in out.splitlines() if SHOWN not in line) <= width
    assert " ".join(out.split()).count(SHOWN) == 2
    (line,) = [line.split() for line in out.splitlines() if " c1 " in line]
    assert [round(float(cell.rstrip("%"))) for cell in line[2:6]] == [100, 125, 25, 25]
    assert out.splitlines()[-1] == "FAIL: 1 broken, 1 regressed, 1 missing, 28 same"
    assert "c29" not in out
    assert "c29" in kbench("compare", *files, "--all-rows")[1]


def test_json(kbench, files):
    status, out, _ = kbench("compare", *files, "--format", "JSON", "--threshold", "10")
    report = json.loads(out)
    assert (status, report["passed"], report["threshold"], report["counts"]["same"]) == (1, False, 0.1, 28)
    broken, regressed, *_ = report["cases"]
    key = {"op": "sub", "case": SHOWN, "backend": "triton"}
    assert broken == {
        "undecided": False,
        **key,
        "verdict": "broken",
        "fails": True,
        "reason": SHOWN,
        **dict.fromkeys(["kernel", "time", "host"]),
    }
    assert regressed["time"]["interval"][0] < 0.25 < regressed["time"]["interval"][1]
    assert (regressed["time"]["basis"], regressed["host"]["verdict"]) == ("control", "same")
    assert report["means"][0]["cases"] == 29


def test_junit(kbench, files):
    root = ElementTree.fromstring(kbench("compare", *files, "--format", "junit")[1].encode("ascii"))
    assert (root.get("tests"), root.get("failures"), len(root.findall(".//testcase"))) == ("31", "3", 31)
    failures = {test.get("name"): test[0].get("message") for test in root.findall(".//testcase[failure]")}
    assert failures[SHOWN] == f"broken: {SHOWN}"
    assert failures["c1"].startswith("regressed: time ")
    assert [each.text for each in root.iter("failure")] == list(failures.values())


def test_markdown_holds_no_markup_of_the_users(kbench, files):
    out = kbench("compare", *files, "--format", "markdown")[1]
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(out)
    inline = [child for token in tokens for child in token.children or []]
    assert {child.type for child in inline} == {"text", "code_inline", "strong_open", "strong_close"}
    assert [child.content for child in inline].count(SHOWN) == 2
    assert any(str(files[1]) in child.content for child in inline)


def test_the_step_summary_is_appended_to_in_any_format(kbench, files, tmp_path, monkeypatch):
    (summary := tmp_path / "summary.md").write_text("earlier")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    assert json.loads(kbench("compare", *files, "--format", "json")[1])
    assert summary.read_text("utf-8").startswith("earlier\n## kbench: FAIL")

    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path))
    status, _, err = kbench("compare", files[0], files[0])
    assert status == 0
    assert "cannot append" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["none.csv", "base.csv"], "cannot read none.csv: No such file"),
        ([".", "base.csv"], "cannot read .: Is a directory"),
        (["base.csv"], "Missing argument"),
        (["base.csv", "base.csv", "--format", "md"], "did you mean markdown?"),
        (["base.csv", "base.csv", "--threshold", "-5%"], "takes a percentage"),
        (["base.csv", "base.csv", "--threshold", "nan"], "takes a percentage"),
        (["base.csv", "base.csv", "--threshold", "0.05"], "ambiguous; write 5% or 0.05%"),
    ],
)
def test_bad_usage_is_one_line(kbench, files, arguments, message):
    status, out, err = kbench("compare", *arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_a_closed_pipe_is_no_regression_and_torch_is_not_imported(files):
    command = [sys.executable, "-X", "importtime", "-m", "kbench", "compare", files[0], files[0]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, cwd=ROOT) as process:
        process.stdout.close()
        imported = {line.rpartition("|")[2].strip() for line in process.stderr}
    assert process.returncode == 0
    assert "numpy" in imported
    assert "torch" not in imported
