"""Finds the KernelBench problem that a Python file solves, from its name, its location and its text."""

import ast
import re
from contextlib import suppress
from pathlib import Path

from ...loading.paths import content_of, may_be_table, mentions, once_per_search
from ..problem_format import NO_MATCH, Match, ProblemIndex
from ..problems import Problem

_GENERATED_NAME = re.compile(r"level_(?P<level>\d+)_problem_(?P<number>\d+)_sample_\d+_kernel")  # by KernelBench
_LEVEL_FOLDER = re.compile(r"level_?(\d+)")


def match_solution(file: Path, problems: ProblemIndex) -> Match:
    """Returns the problem that a Python file solves. Helper modules, tables and copies of a problem match none."""
    problem = _by_level_and_number(file, problems) or problems.named(file.stem)
    if mentions(file, "ModelNew"):
        return Match(problem or problems.by_prefix(file) or problems.by_location(file), looks_like_solution=True)

    # With no ModelNew, it is either a failed attempt, which counts as incorrect, or no solution at all.
    has_code = _has_code(file)
    if has_code and not problem and (file.stem in _imported_words(file.parent) or may_be_table(file)):
        return NO_MATCH
    problem = problem or problems.by_prefix(file)
    if not problem and not has_code:
        problem = problems.by_location(file)
    if problem and problem is problems.named(file.parent.name) and content_of(file) == content_of(problem.path):
        problem = None  # a copy, kept beside the attempts at it
    return Match(problem, looks_like_solution=not has_code)


def _by_level_and_number(file: Path, problems: ProblemIndex) -> Problem | None:
    """Returns the problem for a file with a name such as level_1_problem_19_sample_0_kernel.py."""
    if not (name := _GENERATED_NAME.fullmatch(file.stem)):
        return None
    for problem in problems.with_first_word(name["number"]):
        folder = _LEVEL_FOLDER.fullmatch(problem.path.resolve().parent.name)
        if not folder or folder[1] == name["level"]:
            return problem
    return None


@once_per_search
def _imported_words(folder: Path) -> set[str]:
    """Returns the words in the import statements of a folder's files. A file of such a name is a helper module."""
    sources = (content_of(each).decode(errors="replace") for each in folder.glob("*.py") if each.is_file())
    lines = (line for each in sources for line in re.findall(r"(?m)^[ \t]*(?:from [\w.]+ )?import .*", each))
    return {word for line in lines for word in re.findall(r"\w+", line)}


def _has_code(file: Path) -> bool:
    """Whether a file parses as Python and has a statement other than a bare expression, which prose may parse as."""
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        return any(not isinstance(each, ast.Expr) for each in ast.parse(content_of(file)).body)
    return False
