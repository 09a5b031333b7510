"""The manual's lists of options are those of the code, and its first examples run."""

import re
import shlex

import typer

from kbench.cli import app
from kbench.model.options import MAKE_TEST, SELECTION_OPTIONS, options_taken_by
from tests.support.commands import ROOT

COMMANDS_PAGE = (ROOT / "docs/commands.md").read_text()
PYTHON_PAGE = (ROOT / "docs/python.md").read_text()


def option_rows():
    """Returns a table row for each flag. Where commands differ in its help, the first command's is shown."""
    commands = typer.main.get_command(app).commands
    first_use, users = {}, {}
    for name in ("run", "gate", "profile", "inspect", "list", "compare"):
        for parameter in commands[name].params:
            flag = parameter.opts[0]
            if flag.startswith("-"):
                first_use.setdefault(flag, parameter)
                users.setdefault(flag, []).append(name)
    rows = {}
    for flag, parameter in first_use.items():
        usage = f"{flag} {parameter.metavar}" if parameter.metavar else flag
        default = "" if parameter.default is None or parameter.is_flag else f" Default: {parameter.default}."
        rows[flag] = f"| `{usage}` | {', '.join(users[flag])} | {parameter.help}{default} |"
    return rows


def test_the_option_tables_are_those_of_the_command_line():
    rows = option_rows()
    choosing = [rows.pop(each.flag) for each in SELECTION_OPTIONS if not each.is_positional]
    for listed in (choosing, rows.values()):
        table = "\n".join(["| option | commands | meaning |", "| --- | --- | --- |", *listed])
        is_there = f"\n\n{table}\n\n" in COMMANDS_PAGE
        assert is_there, f"paste this table into docs/commands.md:\n\n{table}"


def test_the_keywords_of_make_test_are_listed():
    *others, last = (f"`{each.keyword}`" for each in options_taken_by(MAKE_TEST) if not each.is_positional)
    sentence = f"takes operators and the keywords {', '.join(others)} and {last}."
    is_there = sentence in " ".join(PYTHON_PAGE.split())
    assert is_there, f"docs/python.md should say that `make_test` {sentence}"


def test_the_commands_page_starts_with_commands_that_run(kbench):
    example = re.search(r"(?ms)^```\w*\n(.*?)^```", COMMANDS_PAGE)[1]
    assert {kbench(*shlex.split(line, comments=True)[1:])[0] for line in example.splitlines()} == {0}


def test_the_python_page_starts_with_a_program_that_runs():
    names = {}
    exec(re.search(r"(?ms)^```python\n(.*?)^```", PYTHON_PAGE)[1], names)
    assert set(names["rows"].status) == {"pass"}
