"""Finds the problem that a file in a folder of solutions belongs to, even if the file is empty, prose or cut short."""

import ast
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..loading.paths import content_of, may_be_table, mentions, once_per_search
from ..model.errors import UsageError
from .kernelbench import is_problem
from .problems import Problem, as_name
from .traces.definitions import is_definition, loosely
from .traces.documents import read_json
from .traces.solutions import read_solution

_OF_A_KERNELBENCH_RUN = re.compile(r"level_(\d+)_problem_(\d+)_sample_\d+_kernel")


class Owner(NamedTuple):
    is_solution: bool  # by its content, so that it is worth a note if it has no problem
    problem: Problem | None


class Owners:
    """An index of a set's problems, in which each look-up takes constant time."""

    def __init__(self, problems: Sequence[Problem], source: Path) -> None:
        self._source = source  # the folder of the solutions, or the one file
        self._stating = {each.path.resolve() for each in problems}
        self._by_name = {(each.path.suffix, loosely(each.op)): each for each in problems}
        self._by_name |= {(each.path.suffix, each.op): each for each in problems}
        self._by_number: dict[str, list[Problem]] = defaultdict(list)
        self._by_folder: dict[tuple[str, Path], list[Problem]] = defaultdict(list)
        for each in problems:
            self._by_number[each.op.partition("_")[0]] += [each] * (each.path.suffix == ".py")
            self._by_folder[each.path.suffix, each.path.resolve().parent].append(each)

    def of(self, file: Path) -> Owner:
        if file.resolve() in self._stating:
            return Owner(False, None)
        return self._of_json(file) if file.suffix == ".json" else self._of_python(file)

    def _of_python(self, file: Path) -> Owner:
        problem = self._numbered(file) or self._named(file, file.stem)
        if mentions(file, "ModelNew"):
            return Owner(True, problem or self._named_loosely(file) or self._by_place(file))
        has_code = _has_code(file)
        if has_code and not problem and (file.stem in _imported_in(file.parent) or may_be_table(file)):
            return Owner(False, None)
        problem = problem or self._named_loosely(file) or (None if has_code else self._by_place(file))
        is_in_its_folder = problem and problem is self._named(file, file.parent.name)
        is_a_copy = problem and is_in_its_folder and content_of(file) == content_of(problem.path)
        return Owner(not has_code, None if is_a_copy else problem)

    def _of_json(self, file: Path) -> Owner:
        try:
            content = read_json(file).value
        except UsageError:
            content = None
        if isinstance(content, dict) and content:
            is_solution = file.name.startswith("solution") or bool({"sources", "spec"} & content.keys())
            if not is_solution:
                return Owner(False, None)
            if isinstance(stated := content.get("definition"), str):
                return Owner(True, self._named(file, stated) or self._by_place(file))
        elif isinstance(content, list) and content and not file.name.startswith("solution"):
            return Owner(False, None)
        else:
            is_solution = file.name.startswith("solution") or mentions(file, '"sources"') or mentions(file, '"spec"')
        stated = re.search(rb'"definition"\s*:\s*"([^"]+)"', content_of(file))
        problem = self._named(file, stated[1].decode(errors="replace") if stated else file.stem)
        problem = problem or self._named_loosely(file) or self._by_place(file)
        if is_solution and not (problem or stated):
            read_solution(file)  # raises, since it cannot be counted against any problem
        return Owner(is_solution, problem)

    def _named(self, file: Path, name: str) -> Problem | None:
        spellings = as_name(name), as_name(loosely(name))
        return next(filter(None, (self._by_name.get((file.suffix, each)) for each in spellings)), None)

    def _numbered(self, file: Path) -> Problem | None:
        """Matches a name such as level_1_problem_19_sample_0_kernel.py."""
        if not (numbers := _OF_A_KERNELBENCH_RUN.fullmatch(file.stem)):
            return None
        levels = {x: re.findall(r"^level_?(\d+)$", x.path.resolve().parent.name) for x in self._by_number[numbers[2]]}
        return next((each for each, level in levels.items() if level in ([], [numbers[1]])), None)

    def _named_loosely(self, file: Path) -> Problem | None:
        """Matches a name such as 19_ReLU_second.py, by its longest prefix, or else 19_ReLU/attempt.py."""
        stem = as_name(file.stem)
        prefixes = [stem[: each.start()] for each in re.finditer(r"[_.-]", stem)]
        return next(filter(None, (self._named(file, each) for each in [*prefixes[::-1], file.parent.name])), None)

    def _by_place(self, file: Path) -> Problem | None:
        """Returns the problem that a folder above the file is named after, or else the only one beside it."""
        above = (self._named(file, each.name) for each in file.parents if each.is_relative_to(self._source))
        if named := next(filter(None, above), None):
            return named
        beside = self._by_folder[file.suffix, file.resolve().parent]
        return beside[0] if len(beside) == 1 and _stated_in(file.parent).count(file.suffix) == 1 else None


def states_a_problem(file: Path) -> bool:
    """Whether a file in a folder is a problem. Many a solution has a copy of its problem in it, and is not."""
    return is_definition(file) if file.suffix == ".json" else is_problem(file, or_solution=False)


@once_per_search
def _stated_in(folder: Path) -> list[str]:
    """Returns the suffix of each problem in a folder, whether or not `--cases` names it."""
    return [x.suffix for x in folder.iterdir() if x.suffix in (".py", ".json") and x.is_file() and states_a_problem(x)]


@once_per_search
def _imported_in(folder: Path) -> set[str]:
    """Returns the words in the import statements of a folder's files. A file of such a name is a helper."""
    sources = (content_of(each).decode(errors="replace") for each in folder.glob("*.py") if each.is_file())
    lines = (line for each in sources for line in re.findall(r"(?m)^[ \t]*(?:from [\w.]+ )?import .*", each))
    return {word for line in lines for word in re.findall(r"\w+", line)}


def _has_code(file: Path) -> bool:
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        return any(not isinstance(each, ast.Expr) for each in ast.parse(content_of(file)).body)
    return False
