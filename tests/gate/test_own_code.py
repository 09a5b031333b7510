"""The rule that each side loads its own version of the repository, on records of loaded files that the test writes."""

import os
import shutil

import pytest

from kbench.gate.own_code import Loaded, OwnCodeRule
from kbench.gate.trees import RevisionTree, WorkingTree
from tests.support.commands import git

from .layouts import Repository

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


@pytest.fixture
def repository(tmp_path):
    repository = Repository(tmp_path / "repository")
    repository.commit({"src/mine/__init__.py": "old", "a.c": "", "b.c": "", "shared.h": "", "main.cpp": "", "n.md": ""})
    return repository


@pytest.fixture
def violation(repository, tmp_path):
    """Returns the name of the file that breaks the rule against HEAD, its source, and whether it is stale."""
    base = RevisionTree(repository.folder, git(repository.folder, "rev-parse", "HEAD"), "base", tmp_path / "base")

    def violation(of_base=(), of_new=()):
        rule = OwnCodeRule(WorkingTree(repository.folder), base)
        found = rule.find_violation(Loaded(of_base, [base.folder]), Loaded(of_new))
        return found and (found.file.name, str(found.source), found.is_stale)

    return violation


def made_earlier(file, text="binary"):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    os.utime(file, (1, 1))
    return file


def test_an_installed_copy_counts_even_if_only_one_side_loads_it(repository, violation, tmp_path):
    installed = made_earlier(tmp_path / "site-packages/mine/__init__.py", "old")
    assert violation([installed], [installed]) is None
    repository.write({"src/mine/__init__.py": "new"})
    assert violation(of_base=[installed]) == ("__init__.py", "src/mine/__init__.py", False)
    assert violation(of_new=[installed]) == ("__init__.py", "src/mine/__init__.py", True)
    assert violation([tmp_path / "base/src/mine/__init__.py"], [repository.folder / "src/mine/__init__.py"]) is None


def test_a_dependency_with_the_name_of_a_changed_file_is_shared_freely(repository, violation, tmp_path):
    theirs = made_earlier(tmp_path / "site-packages/other/a.c")
    made_earlier(tmp_path / "site-packages/other-1.dist-info/RECORD", "other/a.c,,")
    repository.write({"a.c": "new"})
    assert violation([theirs], [theirs]) is None


def test_what_one_side_generates_for_itself_is_its_own(repository, violation, tmp_path):
    generated = [made_earlier(folder / "main.cpp") for folder in (tmp_path / "jit", repository.folder / "build")]
    repository.write({"main.cpp": "new"})
    assert violation(of_new=generated) is None
    assert violation(generated[:1], generated[:1]) == ("main.cpp", "main.cpp", False)


@pytest.mark.parametrize(("edited", "is_stale"), [("a.c", True), ("shared.h", True), ("b.c", False), ("n.md", False)])
def test_a_library_is_stale_after_an_edit_to_any_source_but_another_librarys(repository, violation, edited, is_stale):
    old = made_earlier(repository.folder / "a.so")
    repository.write({edited: "new"})
    repository.write({"b.so": "binary"})
    assert violation(of_new=[old, repository.folder / "b.so"]) == (("a.so", edited, True) if is_stale else None)
