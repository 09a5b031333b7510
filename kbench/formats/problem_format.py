"""The interface of a format of problems and solutions, and the index in which a solution's problem is looked up."""

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

from .problems import Problem, as_name, fold_name


class Match(NamedTuple):
    """What a format makes of one file in a folder of solutions."""

    problem: Problem | None  # that the file is judged against; None if it is passed over
    looks_like_solution: bool  # if so and it has no problem, a note names it


NO_MATCH = Match(None, looks_like_solution=False)


class ProblemFormat(ABC):
    """Recognises the problems and solutions of another harness, such as KernelBench, and pairs them.

    These methods only read files: they run none of the user's code and do not import torch. Loading is left to the
    format's subclasses of `Problem` and `Solution`.
    """

    suffix: ClassVar[str]  # of its problems and solutions; `loading/paths.py` lists those that the options accept
    problem_type: ClassVar[type[Problem]]

    @abstractmethod
    def is_problem(self, file: Path) -> bool:
        """Whether a file that was found in a folder defines a problem, as opposed to a solution or anything else."""

    @abstractmethod
    def read_problem(self, file: Path) -> Problem | None:
        """Returns the problem that a file defines, or None if the file is not in this format.

        The file either passed `is_problem` or was named by `--cases`. Raises UsageError if it is malformed.
        """

    @abstractmethod
    def match(self, file: Path, problems: "ProblemIndex") -> Match:
        """Finds the problem that a file in a folder of solutions belongs to.

        A solution that is empty, prose or cut short should still be matched, so that it counts as incorrect.
        """

    def check_solution(self, file: Path) -> None:  # noqa: B027 - optional
        """Raises UsageError if a solution that `--impl` names directly is malformed."""


class ProblemIndex:
    """The problems of one format in a set, with constant-time look-ups by a solution's name or location."""

    def __init__(self, problem_format: ProblemFormat, problems: Sequence[Problem], solutions: Path) -> None:
        """`solutions` is the folder or file that `--impl` names. Problems of other formats are left out."""
        self.format = problem_format
        self._solutions = solutions
        own = [each for each in problems if isinstance(each, problem_format.problem_type)]
        self._by_name = {fold_name(each.op): each for each in own} | {each.op: each for each in own}
        self._by_first_word: dict[str, list[Problem]] = defaultdict(list)
        self._by_folder: dict[Path, list[Problem]] = defaultdict(list)
        for each in own:
            self._by_first_word[each.op.partition("_")[0]].append(each)
            self._by_folder[each.path.resolve().parent].append(each)
        self._counts: dict[Path, int] = {}

    def named(self, name: str) -> Problem | None:
        """Returns the problem of this name. Case and spaces are ignored if there is no exact match."""
        return self._by_name.get(as_name(name)) or self._by_name.get(as_name(fold_name(name)))

    def with_first_word(self, word: str) -> list[Problem]:
        """Returns the problems whose names are `word` up to their first underscore, as 19_ReLU is for "19"."""
        return self._by_first_word[word]

    def by_prefix(self, file: Path) -> Problem | None:
        """Returns the problem named by the longest prefix of a file's name, or else by the file's own folder.

        For example, 19_ReLU_second.py and 19_ReLU/attempt.py both give 19_ReLU.
        """
        stem = as_name(file.stem)
        prefixes = [stem[: each.start()] for each in re.finditer(r"[_.-]", stem)]
        return self._first_named([*reversed(prefixes), file.parent.name])

    def by_location(self, file: Path) -> Problem | None:
        """Returns the problem that a folder above a file is named after, or else the only problem beside the file."""
        if named := self._first_named(each.name for each in file.parents if each.is_relative_to(self._solutions)):
            return named
        beside = self._by_folder[file.resolve().parent]
        if len(beside) == 1 and self._count_problems_in(file.parent) == 1:
            return beside[0]
        return None

    def _first_named(self, names: Iterable[str]) -> Problem | None:
        return next(filter(None, map(self.named, names)), None)

    def _count_problems_in(self, folder: Path) -> int:
        """Counts the problems of this format in a folder, including those that `--cases` does not name."""
        if folder not in self._counts:
            files = (each for each in folder.iterdir() if each.suffix == self.format.suffix and each.is_file())
            self._counts[folder] = sum(map(self.format.is_problem, files))
        return self._counts[folder]
