"""What --impl, --cases and [tool.kbench] select, and what a mistake in them says. No user's code runs here."""

import pytest

from kbench.model.selection import EntryPoint, Selection
from kbench.render.repeat import repeat_command
from kbench.results.schema import Row
from kbench.runs import options


def parse_selection(**given):
    return options.parse_selection(options.Options(**given))


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for name in ("a.py", "b.py", "x=y.py", "table.py", "notes.txt", "deep/c.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("given", "names"),
    [
        (["a.py:f", "a.py:f"], ["f"]),
        (["a.py:f", "b.py:f", "b.py:g"], ["a.f", "b.f", "g"]),
        (["a.py:triton"], ["a.triton"]),
        (["old=a.py:f", "package.module:Class.method"], ["old", "method"]),
        (["x=y.py:f"], ["f"]),
    ],
)
def test_an_implementation_is_named_after_its_function(given, names):
    assert [each.name for each in parse_selection(ops=["sub"], impl=given).impls] == names


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sub", "--impl", "a.py"], "--impl takes FILE.py:FUNCTION or package.module:name"),
        (["sub", "--impl", ""], "--impl takes"),
        (["sub", "--impl", "none.py:f"], "there is no file none.py"),
        (["sub", "--impl", "notes.txt/x:f"], "neither a .py file nor a module"),
        (["sub", "--impl", "torch=a.py:f"], "two backends would be called torch"),
        (["--impl", "a.py:f"], "--impl needs its operator"),
        (["sub", "--impl", "a.py:f", "--backend", "g"], "unknown backend 'g'"),
        (["--cases", "none.py"], "there is no file none.py"),
        (["--cases", "notes.txt"], "a .json definition or a folder"),
        (["torch:"], "named as in torch:softmax"),
        (["sub", "--shrink", "-1"], "--shrink takes"),
    ],
)
def test_bad_usage_is_one_line(kbench, arguments, message):
    status, stdout, stderr = kbench("run", *arguments)
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert message in stderr


CONFIG = (
    '\ufeff[tool.kbench]\r\ncases = "table.py"\r\nimpl.sub = ["a.py:f"]\r\nimpl."torch:softmax" = "deep/c.py:g"\r\n'
)


def test_configured_paths_start_at_the_file_and_flags_replace_them(project, monkeypatch):
    (project / "pyproject.toml").write_text(CONFIG)
    monkeypatch.chdir(project / "deep")
    everything = parse_selection()
    assert everything.cases == ("../table.py",)
    assert everything.impls == (EntryPoint("f", "../a.py", "f", "sub"), EntryPoint("g", "c.py", "g", "torch:softmax"))
    assert parse_selection(ops=["sub"]).impls == everything.impls[:1]
    assert parse_selection(ops=["sub"], backend=["cpu"]).impls == ()
    assert parse_selection(ops=["sub"], impl=["c.py:h"]).impls == (EntryPoint("h", "c.py", "h"),)
    assert parse_selection(cases=["c.py"]) == Selection(cases=("c.py",))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tool.kbench", "cannot read pyproject.toml: "),
        ("[tool.kbench]\ncase = 'table.py'", "unknown key 'case'; did you mean cases?"),
        ("[tool.kbench]\ncases = 3", "cases takes a string or a list"),
        ("[tool.kbench]\ncases = 'gone.py'", "[tool.kbench] in pyproject.toml: cases: there is no file gone.py"),
        ("[tool.kbench]\nimpl = 'a.py:f'", "which operator each is for"),
    ],
)
def test_a_bad_configuration_is_named(kbench, project, text, message):
    (project / "pyproject.toml").write_text(text)
    status, _, stderr = kbench("run")
    assert (status, stderr.count("\n")) == (2, 1)
    assert message in stderr


def test_a_device_named_twice_gets_one_worker():
    assert options.parse_request(options.Options(device=["cuda", "CUDA:0,cuda:1"])).devices == ("cuda:0", "cuda:1")


def test_a_broken_pyproject_that_is_not_about_kbench_is_ignored(project):
    (project / "pyproject.toml").write_text("[not toml")
    assert parse_selection() == Selection()


@pytest.mark.parametrize(
    ("given", "backend", "words"),
    [
        ({"impl": ["a.py:f"]}, "f", "--impl a.py:f"),
        ({"impl": ["a.py:f", "b.py:f"]}, "b.f", "--impl b.f=b.py:f"),
        ({"impl": ["a.py:f"], "backend": ["cpu"], "device": "cpu"}, "cpu", "--backend cpu --device cpu"),
        ({"cases": ["table.py"]}, "triton", "--cases table.py --backend triton"),
    ],
)
def test_a_row_remembers_how_to_run_it_again(given, backend, words):
    selection = parse_selection(ops=["sub"], **given)
    assert Selection.from_json(selection.to_json()) == selection
    row = Row(op="sub", case="a/1", backend=backend, device="cpu", selection=selection.to_json())
    assert repeat_command(row) == f"kbench run sub -k a/1 {words} --seed 0"
