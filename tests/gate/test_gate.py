"""`kbench gate` from the outside, on a real git repository."""

import json
import shutil
from itertools import groupby

import pytest

from benchmarks.planted import copy_project, plant_slowdown
from kbench.gate.sides import copy_revision
from kbench.kernels._shared import toolchain
from kbench.results.reader import load_results
from kbench.timing.rounds import CPU_PACE
from tests.support import commands
from tests.support.commands import git, snapshot
from tests.support.runs import changed, save

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")
needs_compiler = pytest.mark.skipif(toolchain.problem() is not None, reason=str(toolchain.problem()))
NAPPING = commands.TABLES / "napping.py"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The project in a subfolder, after a first commit without it, and with uncommitted edits to a table."""
    top = tmp_path_factory.mktemp("a repository")
    git(top, "init", "--quiet")
    git(top, "commit", "--quiet", "--allow-empty", "--message", "Empty")
    project = top / "vendored"
    for name in ("kernels", "cases"):
        shutil.copytree(commands.ROOT / name, project / name, ignore=shutil.ignore_patterns("__pycache__"))
    table = project / "cases/nap.py"
    table.write_text(NAPPING.read_text())
    git(top, "add", ".")
    git(top, "commit", "--quiet", "--message", "Base")
    text = table.read_text().replace("0.0001", "0.02").replace('"dropped"', '"new"')
    table.write_text(text.replace("WRONG = None", 'WRONG = "broken"'))
    return project


@pytest.fixture(scope="module")
def gated(repository, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    (outside / "tmp").mkdir()
    before = snapshot(repository.parent)
    environment = {"NAP_LOG": str(outside / "log"), "TMPDIR": str(outside / "tmp"), "PYTHONDONTWRITEBYTECODE": ""}
    arguments = ["nap", "--device", "cpu", "--base", "HEAD", "--format", "json", "--out", outside / "new.csv"]
    done = commands.run_apart("gate", *arguments, cwd=repository / "cases", **environment)
    assert done.returncode == 1, done.stderr
    return json.loads(done.stdout), outside, before


@pytest.mark.slow
@needs_compiler
def test_a_revision_is_measured_beside_the_working_tree(gated, repository):
    report, outside, _ = gated
    cases = {case["case"].removeprefix("nap/role="): case for case in report["cases"]}
    verdicts = {name: case["verdict"] for name, case in cases.items()}
    assert verdicts == {"broken": "broken", "slowed": "regressed", "dropped": "missing", "new": "added"}
    assert cases["slowed"]["time"]["basis"] == "interleaved"
    assert {row.commit for row in load_results(outside / "new.csv").rows} == {
        git(repository, "rev-parse", "HEAD") + "-dirty"
    }


@pytest.mark.slow
@needs_compiler
def test_the_trees_alternate_round_by_round_in_fresh_processes(gated):
    report, outside, _ = gated
    turns = [tuple(process.split()) for process, _ in groupby((outside / "log").read_text().splitlines())]
    passes = 1 + max(case["time"]["repeats"] for case in report["cases"] if case["time"])
    assert passes >= 4
    assert len(set(turns)) == 2 * passes
    assert len({server for _, server in turns}) == passes
    # The check, each round and the second check; and once more, to see whether the broken kernel is just worn out.
    # So few cases are then visited again, as often as time allows.
    assert len(turns) >= 2 * passes * (1 + CPU_PACE.in_turns + 1) + 1


@pytest.mark.slow
@needs_compiler
def test_nothing_in_the_repository_is_touched_or_left_behind(gated, repository):
    _, outside, before = gated
    after = snapshot(repository.parent)
    assert [path for path in {*before, *after} if before.get(path) != after.get(path)] == []
    assert not list((outside / "tmp").glob("kbench-*"))


@pytest.mark.slow
@needs_compiler
@pytest.mark.usefixtures("warm_server")
def test_a_file_as_the_base_lends_its_seed_and_admits_a_subset(gated, repository, tmp_path):
    base = save(tmp_path / "base.csv", changed(load_results(gated[1] / "new.csv").rows, seed=7))
    arguments = ["nap", "--device", "cpu", "-k", "slowed", "--threshold", "10000%", "--out", tmp_path / "new.csv"]
    done = commands.run_here("gate", "--base", base, *arguments, cwd=repository)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Left out: 2 rows" in done.stdout
    assert [row.seed for row in load_results(tmp_path / "new.csv").rows] == [7]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Missing option '--base'"),
        (["--base", ""], "--base is empty"),
        (["--base", "none.csv"], "cannot read none.csv: No such file"),
        (["--base", "no-such-branch"], "neither a file nor a git revision"),
        (["--base", "--output=x"], "neither a file nor a git revision"),
        (["--base", "HEAD~1"], "does not have kbench's kernels/ and cases/"),
        (["--base", "HEAD", "npa"], "did you mean nap?"),
    ],
)
def test_a_bad_base_is_one_line(kbench, repository, monkeypatch, arguments, message):
    monkeypatch.chdir(repository)
    status, out, err = kbench("gate", *arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_a_revision_needs_a_checkout(kbench):
    status, _, err = kbench("gate", "--base", "main")
    assert status == 2
    assert "needs a checkout" in err


@pytest.mark.usefixtures("warm_server")
def test_a_table_that_does_not_import_is_named_by_its_line(kbench, repository, tmp_path):
    shutil.copytree(repository, tmp_path, dirs_exist_ok=True)
    (tmp_path / "cases/nap.py").write_text("\nraise KeyError('oops')")
    (tmp_path / "base.csv").write_text("op,case,backend,time_us\nnap,a,cpu,1\n")
    status, _, err = kbench("gate", "nap", "--base", "base.csv")
    assert (status, err) == (
        2,
        "kbench: cannot load the tables of the working tree: cases/nap.py, line 2: KeyError: 'oops'\n",
    )


@pytest.mark.slow
@needs_compiler
@pytest.mark.usefixtures("warm_server")
def test_a_base_whose_tables_no_longer_load_is_refused(kbench, repository, tmp_path):
    shutil.copytree(repository, tmp_path, dirs_exist_ok=True)
    (tmp_path / "cases/nap.py").write_text("from kbench.spec import Removed")
    git(tmp_path, "init", "--quiet")
    git(tmp_path, "add", ".")
    git(tmp_path, "commit", "--quiet", "--message", "Old")
    shutil.copy(NAPPING, tmp_path / "cases/nap.py")
    status, _, err = kbench("gate", "nap", "--device", "cpu", "--base", "HEAD")
    assert status == 2
    assert "cannot load the tables of HEAD" in err and "cases/nap.py, line 1: ImportError" in err
    assert "choose a base whose tables load" in err


def test_the_benchmarks_slowdown_still_applies_and_stays_out_of_head(tmp_path):
    project = plant_slowdown(copy_project(tmp_path / "project"))
    base = copy_revision(project, "HEAD", tmp_path / "base").folder
    edited = git(project, "diff", "--name-only").split()
    assert len(edited) == 3
    for name in edited:
        if name.endswith(".py"):
            compile((project / name).read_text(), name, "exec")
        assert (base / name).read_text() == (commands.ROOT / name).read_text()
