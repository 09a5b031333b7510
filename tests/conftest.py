import gc
import os
import signal
import sys

import pytest
import torch
from hypothesis import HealthCheck, settings

from kbench.cli import main
from kbench.emulate import recording, sanitize
from kbench.model.environment import GIT_REPOSITORY_VARIABLES, cache_dir
from kbench.runs.executors.fork_server import ForkServers

from .support.commands import run_here
from .support.project import RUN, copy_project, verdicts

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

if os.environ.get("TRITON_INTERPRET") == "1" and not os.environ.get("KBENCH_TEST_PLAIN_INTERPRETER"):
    sanitize.install()

os.environ.pop("GITHUB_STEP_SUMMARY", None)  # the tests' made-up regressions would land on a workflow's page
os.environ["COLUMNS"] = "80"
os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # or a worker's idle threads spin on the other test process's core
# A gate sets this, and would then need a fork server of its own.
os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache_dir() / "inductor"))
for name in GIT_REPOSITORY_VARIABLES:  # from a git hook, the tests' commits would land in the project's repository
    os.environ.pop(name, None)
# A shell's background job ignores SIGINT, and the tests of Ctrl-C would then hang.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--suite", default="default", help="the suite of the case tables: smoke, default or full")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    with recording():  # an interpreted kernel then raises at a stray access or a race
        return (yield)


@pytest.fixture(autouse=True)
def one_thread(request):
    """Beside another test process, OpenMP's threads would wait for each other at every operator on a tiny tensor."""
    before = torch.get_num_threads()
    torch.set_num_threads(before if request.path.parent.name == "kernels" else 1)  # our kernels' threads are under test
    yield
    torch.set_num_threads(before)


@pytest.fixture
def tmp_path(tmp_path):
    """Loading a user's file puts its folder on the path, where a later test's workers would find its modules."""
    yield tmp_path
    sys.path[:] = [each for each in sys.path if not each.startswith(str(tmp_path))]


class SharedServers(ForkServers):
    def close(self):
        """They outlive each session."""


@pytest.fixture(scope="session", autouse=True)
def servers():
    """Every session in this process forks its workers from these, so that torch is imported once."""
    shared = SharedServers()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kbench.runs.session.ForkServers", lambda: shared)
        yield shared
    ForkServers.close(shared)


@pytest.fixture
def kbench(capsys, monkeypatch, tmp_path):
    """The command line in this process, in tmp_path. Returns the exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["kbench", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capsys.readouterr()

    yield call
    gc.unfreeze()  # compare freezes what it loaded, expecting the process to end


@pytest.fixture
def project(tmp_path):
    return copy_project(tmp_path)


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    """The result file of the project's table, run once from end to end."""
    folder = copy_project(tmp_path_factory.mktemp("undisturbed"))
    run = run_here(*RUN, "--out", "whole.csv", cwd=folder)
    assert run.returncode == 1, run.stderr
    assert {each[3] for each in verdicts(folder / "whole.csv")} == {"pass", "fail", "error", "skip"}
    return folder / "whole.csv"
