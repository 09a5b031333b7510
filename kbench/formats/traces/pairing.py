"""Finds the definition that a JSON file solves, from its `definition` field, its name and its location."""

import re
from pathlib import Path

from ...loading.paths import content_of, mentions
from ...model.errors import UsageError
from ..problem_format import NO_MATCH, Match, ProblemIndex
from .documents import read_json
from .solutions import read_solution

_DEFINITION_FIELD = re.compile(rb'"definition"\s*:\s*"([^"]+)"')


def match_solution(file: Path, problems: ProblemIndex) -> Match:
    """Returns the problem that a JSON file solves. Well-formed JSON of another kind matches none.

    Raises UsageError for a malformed solution that cannot be counted against any problem.
    """
    try:
        content = read_json(file).value
    except UsageError:
        content = None
    has_solution_name = file.name.startswith("solution")
    if isinstance(content, dict) and content:
        if not (has_solution_name or "sources" in content or "spec" in content):
            return NO_MATCH
        if isinstance(name := content.get("definition"), str):
            return Match(problems.named(name) or problems.by_location(file), looks_like_solution=True)
        return _match_malformed(file, problems, looks_like_solution=True)
    if isinstance(content, list) and content and not has_solution_name:
        return NO_MATCH
    looks_like_solution = has_solution_name or mentions(file, '"sources"') or mentions(file, '"spec"')
    return _match_malformed(file, problems, looks_like_solution)


def _match_malformed(file: Path, problems: ProblemIndex, looks_like_solution: bool) -> Match:
    """Matches a file that is empty, cut short or no JSON, by what is left of its `definition` field or by its path."""
    field = _DEFINITION_FIELD.search(content_of(file))
    name = field[1].decode(errors="replace") if field else file.stem
    problem = problems.named(name) or problems.by_prefix(file) or problems.by_location(file)
    if looks_like_solution and not problem and not field:
        read_solution(file)  # raises, and says what is wrong with the file
    return Match(problem, looks_like_solution)
