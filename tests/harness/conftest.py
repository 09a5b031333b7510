import gc
import sys

import pytest

from kbench.cli import main


@pytest.fixture
def kbench(capsys, monkeypatch, tmp_path):
    """The command line in this process. Returns the exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["kbench", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capsys.readouterr()

    yield call
    gc.unfreeze()  # compare freezes what it loaded, expecting the process to end


@pytest.fixture(autouse=True)
def no_step_summary(monkeypatch):
    """In a workflow, the tests' made-up regressions would land on the job's page."""
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
