"""Each side of a gate runs its own revision, whatever the repository's layout, or the gate says that it cannot."""

import shutil
import sys

import pytest

from kbench.results.reader import load_results
from tests.support.commands import git, run_here, snapshot

from . import layouts
from .layouts import TABLE, Repository, c_step, loading, python_step

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("warm_server"),
    pytest.mark.skipif(not (shutil.which("git") and shutil.which("cc")), reason="needs git and a C compiler"),
]
FROM_MINE = TABLE.format("from mine import step")
COMPILE = "cc -shared -fPIC work.c -o work.so"


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setenv("KBENCH_CACHE_DIR", str(tmp_path / "cache"))
    return Repository(tmp_path / "a repository")


@pytest.fixture
def site(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(folder)
    return folder


def copy_in(repository, site):
    shutil.copytree(repository.folder / "src/mine", site / "mine", dirs_exist_ok=True)


def test_an_installed_package_in_a_src_layout_needs_no_build(repository, site):
    project = {"pyproject.toml": layouts.SETUPTOOLS + layouts.PROJECT, "table.py": FROM_MINE}
    repository.commit({**project, "src/mine/__init__.py": "from .k import step", "src/mine/k.py": python_step(1)})
    repository.commit({"src/mine/k.py": python_step(2)})
    repository.install(site)
    assert repository.gate() == "fixed"
    assert "imported mine from its own source" in repository.notes
    assert repository.gate(base="HEAD") == "same"


def test_an_install_that_is_older_than_the_working_tree_is_not_what_is_judged(repository, site):
    repository.commit({"table.py": FROM_MINE, "src/mine/__init__.py": python_step(2)})
    copy_in(repository, site)
    run = run_here("run", "--cases", "table.py", "--device", "cpu", "--out", "base.csv", cwd=repository.folder)
    assert run.returncode == 0
    assert repository.gate(base="base.csv") == "same"
    repository.commit({"src/mine/__init__.py": python_step(3)})
    assert repository.gate() == repository.gate(base="HEAD") == "broken"
    assert "is older than the working tree's src/mine/__init__.py; build or install" in repository.gate(base="base.csv")


def test_a_package_that_has_moved_is_found_in_the_base(repository, site):
    repository.commit({"table.py": FROM_MINE, "python/mine/__init__.py": python_step(1)})
    git(repository.folder, "mv", "python", "src")
    repository.commit({"src/mine/__init__.py": python_step(2)})
    copy_in(repository, site)
    assert repository.gate() == "fixed"


def test_a_package_dir_with_another_name(repository, site, monkeypatch):
    mapping = '[tool.setuptools]\npackages = ["mine"]\npackage-dir = {mine = "lib"}\n'
    project = {"pyproject.toml": layouts.SETUPTOOLS + layouts.PROJECT + mapping, "table.py": FROM_MINE}
    repository.commit({**project, "lib/__init__.py": "from .k import step", "lib/k.py": python_step(1)})
    repository.commit({"lib/k.py": python_step(2)})
    repository.install(site)
    assert repository.gate() == "fixed"

    # An editable install is a finder that maps the name to the folder.
    shutil.rmtree(site / "mine")
    finder = f"""\
import sys, importlib.util
class Finder:
    def find_spec(name, path=None, target=None):
        if name == "mine":
            return importlib.util.spec_from_file_location(name, {str(repository.folder / "lib/__init__.py")!r})
sys.meta_path.append(Finder)
"""
    (site / "editable.py").write_text(finder)
    repository.commit({"table.py": "import editable\n" + FROM_MINE, "lib/k.py": python_step(1)})
    repository.commit({"lib/k.py": python_step(2)})
    assert repository.gate() == "fixed"
    assert "build" not in repository.notes


def test_an_extension_with_a_submodule_is_built_for_each_side_once(repository, site, tmp_path):
    origin = repository.add_submodule("csrc/vendor", {"step.h": "#define STEP 1\n"})
    sources = {"setup.py": layouts.SETUP_PY, "csrc/ext.c": layouts.EXTENSION}
    repository.commit({**sources, "table.py": FROM_MINE, "mine/__init__.py": "from mine_ext import step"})
    repository.install(site)  # and never again
    origin.commit({"step.h": "#define STEP 2\n"})
    repository.pull("csrc/vendor")
    repository.commit()

    before = snapshot(repository.folder)
    assert repository.gate() == "fixed"
    assert "its own build of mine, mine_ext" in repository.notes
    assert snapshot(repository.folder) == before
    logs = {log: log.stat().st_mtime_ns for log in tmp_path.glob("cache/gate/*/build.log")}
    assert repository.gate(base="HEAD") == "same"
    assert len(logs) == 2
    assert {log: log.stat().st_mtime_ns for log in tmp_path.glob("cache/gate/*/build.log")} == logs


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_a_scikit_build_core_project(repository, site):
    pytest.importorskip("scikit_build_core")
    settings = '[tool.scikit-build]\nwheel.packages = ["src/mine"]\n'
    project = {"pyproject.toml": layouts.SCIKIT_BUILD + layouts.PROJECT + settings, "CMakeLists.txt": layouts.CMAKE}
    repository.commit(
        {**project, "table.py": FROM_MINE, "src/mine/__init__.py": loading("libwork.so"), "work.c": c_step(1)}
    )
    repository.commit({"work.c": c_step(2)})
    repository.install(site)
    assert repository.gate() == "fixed"


def test_a_submodule_is_taken_at_the_bases_commit_even_from_a_shallow_clone(repository, monkeypatch, tmp_path):
    origin = repository.add_submodule("lib", {"mine.py": python_step(1)})
    repository.commit({"table.py": FROM_MINE})
    origin.commit({"mine.py": python_step(2)})
    repository.pull("lib")
    repository.commit()
    monkeypatch.syspath_prepend(repository.folder / "lib")
    assert repository.gate() == "fixed"

    shutil.rmtree(repository.folder / "lib")
    git(repository.folder, "clone", "--quiet", "--depth", "1", f"file://{origin.folder}", "lib")
    assert repository.gate() == "fixed"
    shutil.rmtree(origin.folder)
    assert "of the submodule lib; fetch it there first" in repository.gate()


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
def test_an_lfs_file_has_the_bases_content(repository):
    git(repository.folder, "lfs", "install", "--local")
    git(repository.folder, "lfs", "track", "*.bin")
    repository.commit({"table.py": TABLE.format("def step(): return int(open('step.bin').read())"), "step.bin": "1"})
    repository.commit({"step.bin": "2"})
    assert git(repository.folder, "show", "HEAD^:step.bin").startswith("version")
    assert repository.gate() == "fixed"


def test_a_namespace_package_that_is_read_by_path(repository, monkeypatch):
    code = "import importlib.resources\ndef step(): return int((importlib.resources.files('space') / 'n').read_text())"
    repository.commit({"table.py": TABLE.format(code), "src/space/n": "1"})
    repository.commit({"src/space/n": "2"})
    monkeypatch.syspath_prepend(repository.folder / "src")
    assert repository.gate() == "fixed"


def test_a_file_that_is_read_by_its_absolute_path_is_named(repository):
    code = f"exec(open({str(repository.folder / 'k.py')!r}).read())"
    repository.commit({"table.py": TABLE.format(code), "k.py": python_step(1)})
    repository.commit({"k.py": python_step(2)})
    assert "both sides read the working tree's k.py" in repository.gate()


def test_a_library_that_is_built_in_place(repository):
    repository.commit({"table.py": TABLE.format(loading("work.so")), "work.c": c_step(1)})
    repository.commit({"work.c": c_step(2)})
    repository.run(*COMPILE.split())
    assert "both sides ran the same work.so, although work.c differs" in (error := repository.gate())
    assert 'build = "COMMAND"' in error

    # A change that no build reads needs none.
    repository.commit({"README.md": "Words.", "table.py": TABLE.format(loading("work.so") + " + 0")})
    assert repository.gate() == "same"

    repository.write({"work.c": c_step(3), "pyproject.toml": f'[tool.kbench]\nbuild = "{COMPILE}"'})
    before = snapshot(repository.folder)
    assert repository.gate() == "broken"  # although the working tree's own build is still right
    assert snapshot(repository.folder) == before
    repository.write({"work.c": c_step(2)})
    assert repository.gate(base="HEAD~2") == "fixed"
    repository.write({"work.c": "nonsense"})
    assert "the working tree does not build: work.c:1" in repository.gate()


def test_a_library_that_the_working_tree_built_before_its_source_changed_is_named(repository):
    on_import = f"import os\nos.path.exists('work.so') or os.system({COMPILE!r})\n"
    repository.commit({"table.py": TABLE.format(on_import + loading("work.so")), "work.c": c_step(1)})
    repository.commit({"work.c": c_step(2)})
    assert repository.gate() == "fixed"
    repository.commit({"work.c": c_step(3)})
    assert "work.so was run, and is older than the working tree's work.c" in repository.gate()


def test_a_library_that_was_installed_by_hand_is_named(repository, tmp_path):
    repository.commit({"table.py": TABLE.format(loading(str(tmp_path / "libwork.so"))), "work.c": c_step(1)})
    repository.commit({"work.c": c_step(2)})
    repository.run("cc", "-shared", "-fPIC", "work.c", "-o", tmp_path / "libwork.so")
    assert "libwork.so, although work.c differs" in repository.gate()


def test_generated_python_is_shared_only_while_its_generator_is_the_same(repository):
    generator = "open('ignored_k.py', 'w').write({!r})".format
    repository.commit({"table.py": TABLE.format("from ignored_k import step"), "gen.py": generator(python_step(1))})
    repository.commit({"gen.py": generator(python_step(2))})
    repository.run(sys.executable, "gen.py")
    assert "both sides ran the same ignored_k.py, although gen.py differs" in repository.gate()
    assert repository.gate(base="HEAD") == "same"


def test_the_base_is_lent_ignored_data_and_is_no_baseline_if_it_still_cannot_run(repository):
    reading = "def step(): return int(open('{}').read())".format
    repository.commit({"table.py": TABLE.format(reading("ignored.old")), "ignored.txt": "2"})
    repository.commit({"table.py": TABLE.format(reading("ignored.txt"))})
    assert repository.gate(base="HEAD") == "same"
    assert "could not run, so it is no baseline: FileNotFoundError" in repository.gate()

    repository.commit({"table.py": TABLE.format("def step(): raise RuntimeError('not built')")})
    repository.commit({"table.py": TABLE.format(python_step(2))})
    assert "could not run add on mine, so it is no baseline: RuntimeError" in repository.gate()


def test_resuming_keeps_no_pass_of_an_older_build(repository, site, tmp_path):
    """The source is elsewhere, so only what was loaded can tell."""
    table = TABLE.format("from mine import step").replace("shape=[4]", "shape=[4, 5]")
    repository.write({"table.py": table})
    (site / "mine").mkdir()
    (site / "mine/__init__.py").write_text(loading("work.so"))

    def build(number, folder=site / "mine"):
        (tmp_path / "work.c").write_text(c_step(number))
        repository.run("cc", "-shared", "-fPIC", tmp_path / "work.c", "-o", folder / "work.so")

    def resume():
        out = repository.folder / "out.csv"
        if out.exists():
            out.write_text("".join(out.read_text().splitlines(keepends=True)[:2]))
        return run_here("run", "--cases", "table.py", "--no-time", "--out", out, "--resume", cwd=repository.folder)

    build(2)
    assert resume().returncode == 0
    first, second = load_results(repository.folder / "out.csv").rows
    assert ("mine/work.so@" in first.loaded, second.loaded) == (True, "")
    assert resume().returncode == 0
    build(3)
    assert "mine/work.so has changed since it was loaded" in resume().stderr
    build(2)
    (site / "mine/__init__.py").write_text(loading("work.so") + " + 1")
    assert "mine has changed since it was loaded" in resume().stderr
