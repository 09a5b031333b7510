"""Importing a user's files, and the mistakes that people make in them."""

import shutil
import sys

import pytest
import torch

from kbench.calls import signature
from kbench.formats import tables
from kbench.loading import importing
from kbench.loading.mirror import MirrorFinder
from kbench.model.checkout import Mirror
from kbench.model.errors import UsageError
from kbench.model.op import Variation
from kbench.model.selection import EntryPoint
from kbench.model.stops import Skipped
from kbench.spec import Call
from kbench.stress import cases_of
from tests.support.commands import git

HEAD = "import torch\nfrom kbench.spec import *\n"


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    yield write
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__") if hasattr(module, "__dict__") else "").startswith(str(tmp_path)):
            del sys.modules[name]
    for cached in (importing.import_file, importing.load_function, tables._declared_in):
        cached.cache_clear()


def load(source, function="f"):
    return importing.load_function(EntryPoint("name", source, function))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("import os\nimport nope", "ModuleNotFoundError: No module named 'nope' (my.py, line 2: import nope)"),
        ("\ndef f(:", "SyntaxError: invalid syntax (my.py, line 2: def f(:)"),
        ("import helper", "ZeroDivisionError: division by zero (helper.py, line 1: 1 / 0)"),
        ("import torch\ntorch.ones(2) + torch.ones(3)", "(my.py, line 2: torch.ones(2) + torch.ones(3))"),
        ("import sys; sys.exit(3)", "SystemExit: 3 (my.py, line 1"),
        ("def ff(): ...", "unknown function 'f'; did you mean ff?"),
        ("f = 3", "my.py:f is int, not a function"),
    ],
)
def test_an_import_error_shows_the_users_line(write, text, message):
    write("helper.py", "1 / 0")
    write("my.py", text)
    with pytest.raises(UsageError) as raised:
        load("my.py")
    assert message in str(raised.value)


def test_each_file_gets_the_neighbour_beside_it(write):
    for folder in ("old", "new"):
        write(f"{folder}/helper.py", f"WHICH = {folder!r}")
        write(f"{folder}/kernel.py", "from helper import WHICH\ndef f(): return WHICH")
    assert [load(f"{folder}/kernel.py")() for folder in ("old", "new")] == ["old", "new"]


@pytest.mark.parametrize("source", ["src/pack/my.py", "select.py", "torch.py", "my kernel-2.v1.py", "here.my"])
def test_any_file_name_and_any_package_will_do(write, source):
    for package in ("src/pack", "here"):
        write(f"{package}/__init__.py", "ANSWER = 7")
        write(f"{package}/my.py", "from . import ANSWER\ndef f(): return ANSWER")
    if "/" not in source and source.endswith(".py"):
        write(source, "import torch\ndef f(): return int(torch.tensor(7))")
    assert load(source)() == 7


def test_operators_are_named_by_their_file_variable_or_name(write):
    write("ops/one.py", HEAD + "OP = Op(abs)\nTWO = Op(abs)\nx = Op(abs, name='Three')\n_hidden = Op(abs)")
    assert list(tables.user_tables(["ops"])) == ["one", "two", "Three"]


def test_a_folders_tables_are_found_by_importing_its_files(write):
    write("ops/_factory.py", HEAD + "def make(): return Op(abs)")
    write("ops/made.py", "from _factory import make\nOP = make()")
    write("ops/test_them.py", "from kbench.testing import make_test\nfrom made import OP\ntest = make_test(cases='.')")
    for name in ("_script.py", "setup.py"):
        write(f"ops/{name}", "raise SystemExit('it was run')")
    assert list(tables.user_tables(["ops"])) == ["made"]
    write("ops/script.py", "import kbench\nkbench.run(cases='ops')")
    with pytest.raises(UsageError, match=r"ops/script.py: it starts a run .* imports each file of ops"):
        tables.user_tables(["ops"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1", "declares no operator"),
        ("OP = Op(abs, impls=[abs])", 'impls={"mine": my_kernel} (t.py, line 3'),
        ("OP = Op(abs, impls={'torch': abs})", "taken by the reference"),
        ("OP = Op(abs, precision='tf23')", "did you mean tf32?"),
        ("OP = Op(abs, sweeps=sweep('a', shape=[4]))", "a list of sweep"),
        ("OP = Op(abs, sweeps=[sweep('a', n=[4])])", "without call="),
        ("OP = Op(abs, sweeps=[sweep('a', shape=[4], dtype='bf61')])", "did you mean bf16?"),
        ("OP = Op(abs, sweeps=[sweep('a', shape=[4], layout='transpose')])", "did you mean transposed?"),
        ("OP = Op(abs, sweeps=[sweep('a', shape=[4], layout='transposed')])", "4 does not have 2 dimensions"),
        ("OP = Op(abs, sweeps=[sweep('a', shape=[4], values='huge')])", "unknown kind of values"),
        ("OP = Op(abs, sweeps=[sweep('a', shape=[(4, -1)])])", "a shape is a tuple of whole numbers"),
        ("OP = Op(abs, sweeps=[sweep('a', call=lambda: (1,))])", "must return a Call"),
        ("OP = Op(abs, sweeps=[sweep('a', call=lambda: Call(torch.ones(1)))])", "not a torch tensor"),
        ("OP = Op(abs, sweeps=[sweep('a', n=[4], call=lambda m: Call())])", "unexpected keyword argument 'n'"),
        ("OP = Op(torch.nn.ReLU)", "reference is a class; give a module"),
        ("OP = Op(abs, may_overwrite=['y'])", "unknown name in may_overwrite 'y'"),
        ("OP = Op(abs, sweeps=[sweep('a', shape=[4, 4])])", "two cases have the id a/4"),
        ("OP = Op(abs, sweeps=[sweep('a', shape=[4], suite={'gpu': 'full'})])", "names the device 'gpu'"),
        ("OP = Op(abs, sweeps=[sweep('a', shape=[4], suite={})])", "names no device"),
        ("OP = Op(abs, sweeps=[sweep('a', shape=[4], dtype=[])])", "the axis dtype is empty"),
        ("OP = Op(abs, sweeps=[sweep('a', shape=range(10**12))])", "past the limit of 1,000,000 cases"),
        ("OP = Op(abs, sweeps=[sweep('a', m=range(10**4), n=range(10**3), call=Call)])", "10,000,000 cases, and the"),
    ],
)
def test_a_mistake_in_a_table_is_named(write, text, message):
    write("t.py", HEAD + text)
    with pytest.raises(UsageError) as raised:
        cases_of(tables.user_tables(["t.py"])["t"], Variation())
    assert message in str(raised.value)
    assert "Op(" not in text or "(t.py, line 3: OP = " in str(raised.value)


def test_a_table_takes_any_shape_of_a_rank_that_it_lists_and_its_ids_are_plain(write):
    sweeps = "sweep('a', shape=(3, 4)), sweep('b', shape=[5], f=[abs, lambda: 0, [1, 2]], call=lambda shape, f: Call())"
    write("t.py", HEAD + f"OP = Op(abs, sweeps=[{sweeps}])")
    ids = list(tables.user_tables(["t.py"])["t"].cases([(7, 7)]))
    assert ids == ["a/3x4", "b/5/f=abs", "b/5/f=<lambda>", "b/5/f=1x2", "a/7x7"]


class Module(torch.nn.Module):
    def forward(self, a, b): ...


@torch.library.custom_op("kbench_tests::minus", mutates_args=())
def minus(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a - b


@pytest.mark.parametrize(
    "function",
    [lambda a, b: 0, Module(), torch.no_grad()(lambda a, b: 0), lambda *a, **k: (lambda a, b: 0)(*a, **k), minus],
)
def test_a_lacking_keyword_is_seen_in_any_kind_of_callable(function):
    call = Call(1, 2, alpha=3)
    with pytest.raises((Skipped, TypeError, RuntimeError)) as raised:
        signature.require_fit(function, call)
        function(torch.ones(1), torch.ones(1), alpha=3)
    skip = raised.value.outcome if raised.type is Skipped else signature.declined(raised.value, function, call)
    assert (skip.cause, "alpha=" in skip.message) == ("signature-mismatch", True)


def helper(a, b): ...


@pytest.mark.parametrize(
    "kernel",
    [
        lambda a, b, alpha: helper(a, b, alpha=alpha),
        lambda a, b, **options: helper(a, b, **options),
        lambda *args, **kwargs: (helper if args[0] else min)(*args, **kwargs),
    ],
)
def test_a_type_error_inside_a_kernel_is_no_skip(kernel):
    with pytest.raises(TypeError, match="unexpected keyword") as raised:
        kernel(1, 2, alpha=3)
    assert signature.declined(raised.value, kernel, Call(1, 2, alpha=3)) is None


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_mirror_lends_the_base_only_what_git_ignores(write, tmp_path):
    for name in ("now/kept.py", "now/added.py", "now/built.py", "then/kept.py"):
        write(name, "")
    write("now/.gitignore", "built.py")
    git(tmp_path / "now", "init", "--quiet")
    sys.path.insert(0, str(tmp_path / "now"))
    mirror = MirrorFinder(Mirror(tmp_path / "now", tmp_path / "then"))
    assert mirror.find_spec("kept").origin == str(tmp_path / "then/kept.py")
    assert mirror.find_spec("built").origin == str(tmp_path / "now/built.py")
    with pytest.raises(ModuleNotFoundError):
        mirror.find_spec("added")
