"""What the options and [tool.kbench] select, how they are recorded, and what a mistake says."""

import pytest

from kbench.model.job import Settings
from kbench.model.outcome import ALL_EARLIER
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


EVERY_FILTER = {
    "ops": ["sub"],
    "dtype": "bf16,half",
    "shape": [(3, 4), ()],
    "layout": "padded",
    "k": "a",
    "backend": "cpu",
    "suite": "full",
    "device": "cuda:1",
    "impl": "a.py:f",
    "cases": "table.py",
    "shard": "1/2",
    "target": "90",
    "set": {"m": [1, 2]},
    "stress": True,
}


def test_the_recorded_options_have_the_text_that_released_files_have():
    selection = parse_selection(**EVERY_FILTER)
    assert selection.to_json() == (
        '{"ops":["sub"],"dtypes":["bf16","fp16"],"shapes":["3x4","0d"],"layouts":["padded"],"keywords":["a"],'
        '"backends":["cpu"],"suite":"full","device":"cuda:1","impls":[["f","a.py","f",""]],"cases":["table.py"],'
        '"shard":"1/2","target":"sm_90","set":["m=1,2"],"stress":true}'
    )
    assert Selection.from_json(selection.to_json()) == selection
    assert Selection().to_json() == "{}"
    settings = options.parse_settings(options.Options(no_guards=True, timeout=5, seed=1, jobs=2))
    assert settings.to_json() == '{"timed":true,"guards":false,"timeout":5.0}'


@pytest.mark.parametrize("text", ['{"later":1}', '{"impls":[["f","a.py","f","","later"]]}'])
def test_a_selection_of_a_later_release_is_not_understood(text):
    assert Selection.from_json(text) is None


@pytest.mark.parametrize("text", ["[]", '{"ops":"sub"}', '{"suite":"huge"}', '{"impls":["f"]}', '{"shapes":[1]}'])
def test_other_json_is_no_selection(text):
    with pytest.raises(ValueError):
        Selection.from_json(text)


def test_the_declared_defaults_are_those_of_the_fields():
    assert options.parse_request(options.Options()) == options.Request(Selection(), Settings())


def test_the_command_that_repeats_a_row_keeps_what_its_verdict_depends_on():
    selection = parse_selection(**{**EVERY_FILTER, "target": None}).to_json()
    settings = Settings(timed=False, timeout_s=5.0).to_json()
    columns = {"op": "sub", "case": "a/1", "shape": "3x4", "backend": "f", "device": "cuda:1", "seed": 7}
    columns |= {"selection": selection, "settings": settings}
    kernel = "--cases table.py --impl a.py:f --set m=1,2 --device cuda:1 --seed 7 --timeout 5"
    assert repeat_command(Row(**columns)) == f"kbench run sub -k a/1 --shape 3x4 {kernel}"
    assert repeat_command(Row(**columns, after=ALL_EARLIER)) == (
        "kbench run sub -k a --dtype bf16 --dtype fp16 --layout padded --suite full --shard 1/2 "
        f"--shape 3x4 --shape 0d --stress {kernel}"
    )
