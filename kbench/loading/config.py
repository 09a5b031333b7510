"""Reads `[tool.kbench]` from the nearest pyproject.toml."""

import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

from ..model.errors import UsageError, unknown
from ..model.selection import EntryPoint
from .paths import parse_impls, parse_tables

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_KEYS = ("cases", "impl", "build")


class Build(NamedTuple):
    """The shell command that builds a project's kernels, from `build` in `[tool.kbench]`."""

    command: str  # for a shell
    folder: Path  # to run it in


class Config(NamedTuple):
    """The settings in `[tool.kbench]`: defaults for `--cases` and `--impl`, and a build command."""

    cases: tuple[str, ...] = ()
    impls: tuple[EntryPoint, ...] = ()
    build: Build | None = None


def read_config(start: Path) -> Config:
    """Returns the settings of the first pyproject.toml in or above `start`. Their paths start at that file's folder."""
    files = (folder / "pyproject.toml" for folder in (start, *start.parents))
    file = next(filter(os.path.isfile, files), None)
    if file is None:
        return Config()
    try:
        content = file.read_bytes()
        if b"kbench" not in content:  # a file that does not configure kbench may be malformed without harm
            return Config()
        section = tomllib.loads(content.decode("utf-8-sig")).get("tool", {}).get("kbench", {})
    except (OSError, ValueError, AttributeError) as error:
        raise UsageError(f"cannot read {os.path.relpath(file)}: {getattr(error, 'strerror', None) or error}") from None
    try:
        return _parse(section, file.parent)
    except UsageError as error:
        raise UsageError(f"[tool.kbench] in {os.path.relpath(file)}: {str(error).replace('--', '', 1)}") from None


def _parse(section: Any, folder: Path) -> Config:
    if not isinstance(section, dict):
        raise UsageError("it must be a table")
    for key in section:
        if key not in _KEYS:
            raise unknown("key", key, _KEYS)
    by_op = section.get("impl", {})
    if not isinstance(by_op, dict):
        raise UsageError('impl says which operator each is for, as in impl.sub = "my.py:my_sub"')
    impls = (parse_impls(_texts(f"impl.{op}", given), folder, op) for op, given in by_op.items())
    cases = parse_tables(_texts("cases", section.get("cases", [])), folder)
    if not isinstance(command := section.get("build", ""), str):
        raise UsageError('build takes one command for the shell, as in build = "make"')
    build = Build(command, folder) if command.strip() else None
    return Config(cases, tuple(each for listed in impls for each in listed), build)


def _texts(key: str, given: Any) -> list[str]:
    """Returns a setting that is a string or a list of strings as a list."""
    listed = given if isinstance(given, list) else [given]
    if not all(isinstance(each, str) for each in listed):
        raise UsageError(f"{key} takes a string or a list of strings")
    return listed
