"""The gate leaves the user's repository, processes and temporary folder as it found them."""

import shlex
import shutil
import signal
import sys

import psutil
import pytest

from kbench.gate import builds
from kbench.gate.trees import RevisionTree, WorkingTree, _copy_remote_settings
from kbench.loading.git import listed
from tests.support.commands import git, snapshot, start_apart, wait_for

from .layouts import TABLE, Repository, python_step

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")
RUNS_GIT = "git add --all && git config mine.built yes && git update-ref --no-deref HEAD HEAD"


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setenv("KBENCH_CACHE_DIR", str(tmp_path / "cache"))
    repository = Repository(tmp_path / "repository")
    repository.commit({"table.py": TABLE.format("from mine import step"), "mine.py": python_step(2)})
    return repository


def contents(folder):
    """Returns each file's bytes, but not its date: `git add` in a copy renews those of the objects that it borrows."""
    return {path: content for path, (_, content) in snapshot(folder).items()}


def build_with(command):
    return {"pyproject.toml": f'[tool.kbench]\nbuild = """{command}"""'}


@pytest.mark.slow
def test_a_commit_is_whole_after_a_gate_in_its_hook(repository):
    hook = repository.folder / ".git/hooks/pre-commit"
    hook.write_text(f"#!/bin/sh\n{shlex.quote(sys.executable)} -m kbench gate --cases table.py --base HEAD")
    hook.chmod(0o755)
    repository.write({"mine.py": python_step("1 + 1"), "notes.txt": "new", "unstaged.txt": "", **build_with(RUNS_GIT)})
    git(repository.folder, "add", "notes.txt")
    git(repository.folder, "commit", "--all", "--message", "Second")
    assert git(repository.folder, "show", "--name-only", "--format=").split() == ["mine.py", "notes.txt"]


@pytest.mark.slow
@pytest.mark.usefixtures("warm_server")
def test_neither_the_gate_nor_what_it_runs_follows_gits_variables(repository, tmp_path, monkeypatch):
    on_import = "import os\nassert not {'GIT_DIR', 'GIT_INDEX_FILE'} & os.environ.keys()\n"
    repository.commit({"mine.py": on_import + python_step(2), **build_with(RUNS_GIT)})
    git_dir = repository.folder / ".git"
    git(repository.folder, "worktree", "add", "--quiet", "-b", "feature", tmp_path / "linked")
    (hook := git_dir / "hooks/post-index-change").write_text(f"#!/bin/sh\ntouch '{git_dir}/hook-ran'")
    hook.chmod(0o755)
    repository.folder, before = tmp_path / "linked", contents(git_dir)
    monkeypatch.setenv("GIT_DIR", str(git_dir / "worktrees/linked"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(git_dir / "worktrees/linked/index"))
    assert repository.gate(base="HEAD") == "same"
    assert contents(git_dir) == before


def test_a_copy_has_the_tags(repository, tmp_path):
    git(repository.folder, "tag", "--annotate", "--message", "One", "v1.0")
    repository.commit({"more": ""})
    RevisionTree(repository.folder, git(repository.folder, "rev-parse", "HEAD^"), "base", tmp_path / "base")
    WorkingTree(repository.folder).copy_to(tmp_path / "new")
    assert git(tmp_path / "base", "describe", "--dirty") == "v1.0"
    assert git(tmp_path / "new", "describe") == git(repository.folder, "describe")


@pytest.mark.parametrize("scope", ["local", "command"])
def test_a_submodules_commit_is_fetched_through_the_users_url_rewrite(repository, tmp_path, monkeypatch, scope):
    origin = repository.add_submodule("lib", {"n": "1"})
    repository.commit()
    base = git(repository.folder, "rev-parse", "HEAD")
    origin.commit({"n": "2"})
    shutil.rmtree(lib := repository.folder / "lib")
    git(repository.folder, "clone", "--quiet", "--depth", "1", f"file://{origin.folder}", "lib")
    git(lib, "remote", "set-url", "origin", f"file://{tmp_path}/moved")
    rewrite = f"url.file://{origin.folder}.insteadOf", f"file://{tmp_path}/moved"
    if scope == "local":
        git(lib, "config", *rewrite)
    else:
        for name, value in zip(("KEY_0", "VALUE_0", "COUNT"), (*rewrite, "1"), strict=True):
            monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    RevisionTree(repository.folder, base, "base", tmp_path / "base")
    assert (tmp_path / "base/lib/n").read_text() == "1"


def test_credentials_are_copied_once_and_exactly(repository, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "global"))
    git(repository.folder, "config", "--global", "http.extraHeader", "Global: 1")
    local = {"http.https://a.invalid/.extraheader": "Authorization: x", "credential.helper": '!f() { "a\\b"; }; f #'}
    for each in (*local.items(), ("core.hooksPath", "hooks")):
        git(repository.folder, "config", *each)
    other = Repository(tmp_path / "other").folder
    before = listed(other, "config", "--list")
    _copy_remote_settings(repository.folder, other)
    assert sorted(listed(other, "config", "--list")) == sorted([*before, *map("\n".join, local.items())])


def test_old_builds_are_deleted_and_nothing_else_is(repository, tmp_path, monkeypatch):
    monkeypatch.setattr(builds, "_MAX_CACHED_BUILDS", 1)
    (mine := tmp_path / "cache/gate/mine").mkdir(parents=True)
    first, second = (builds._cached(WorkingTree(repository.folder), [each], lambda _: None) for each in "ab")
    assert [each.exists() for each in (mine, first, second)] == [True, False, True]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_build_leaves_no_process_and_no_file(repository, tmp_path, number):
    pids, temporary = tmp_path / "pids", tmp_path / "tmp"
    temporary.mkdir()
    compilers = f"setsid sleep 300 & echo $! >{pids}.new; sleep 300 & echo $! >>{pids}.new; mv {pids}.new {pids}"
    repository.write(build_with(f"mktemp -d; {compilers}; wait"))
    previous = signal.signal(number, signal.default_int_handler)  # a signal that is ignored would be inherited
    gate = start_apart("gate", "--cases", "table.py", "--base", "HEAD", cwd=repository.folder, TMPDIR=str(temporary))
    signal.signal(number, previous)
    wait_for(pids.exists, gate)
    gate.send_signal(number)
    gate.communicate(timeout=60)
    assert gate.returncode == 130
    assert [psutil.pid_exists(int(each)) for each in pids.read_text().split()] == [False, False]
    assert not list(temporary.iterdir())
