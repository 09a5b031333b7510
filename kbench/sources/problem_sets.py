"""Finds the problems at a path, and pairs each with its solutions. None of their code is run."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..model.errors import UsageError
from ..model.op import Table
from ..model.selection import AMONG, Selection
from ..model.text import count, some_of
from .kernelbench import KernelBenchProblem, is_problem
from .paths import files_below, files_in_folder, may_be_table, mentions
from .problems import Problem, Solution, as_name
from .traces import TraceProblem
from .traces.definitions import is_definition, read_definition
from .traces.solutions import is_solution, read_solution

_OF_A_KERNELBENCH_RUN = re.compile(r"level_(\d+)_problem_(\d+)_sample_\d+_kernel")


def problems_at(path: Path) -> list[Problem]:
    """A folder is searched to any depth, unless it is one of tables."""
    if not path.is_dir():
        return [_problem_in(path)] if path.suffix == ".json" or is_problem(path) else []
    own = files_in_folder(path)
    files = own if any(map(may_be_table, own)) else files_below(path, ".py", ".json")
    return [_problem_in(each) for each in files if _states_a_problem(each)]


def _states_a_problem(file: Path) -> bool:
    """Many a solution has a copy of its problem in it."""
    return is_definition(file) if file.suffix == ".json" else is_problem(file, or_solution=False)


def _problem_in(file: Path) -> Problem:
    if file.suffix == ".json":
        return TraceProblem(as_name(read_definition(file).name), file)
    return KernelBenchProblem(as_name(file.stem), file)


def pair_solutions(selection: Selection, tables: Sequence[Table]) -> tuple[dict[Table, list[Solution]], list[str]]:
    """Also returns what found no partner."""
    paired: dict[Table, list[Solution]] = defaultdict(list)
    notes = []
    for given in (each for each in selection.impls if not each.function):
        problems = [x for x in tables if isinstance(x, Problem) and given in selection.impls_for(x.op)]
        if not problems:
            raise UsageError(f"{given.source} is no kernel for {tables[0].op}; name a function, as in FILE.py:FUNCTION")
        every = [each for path in selection.cases for each in problems_at(Path(path))]  # or a file might go to another
        files, strays = _files_by_problem(Path(given.source), problems, every)
        for problem, own in files.items():
            names = [f"{given.name}{AMONG}{each}" for each in _told_apart(own)] if len(own) > 1 else [given.name]
            paired[problem] += map(problem.solved_by, names, own)
        if unsolved := [each.op for each in problems if each not in files]:
            left_out = count(len(unsolved), "problem")
            notes.append(f"{given.source} has no solution for {left_out}, which no share counts: {some_of(unsolved)}")
        if strays and not selection.ops:
            notes.append(f"no problem has the name of {some_of(strays)}")
    return paired, notes


def _files_by_problem(
    source: Path, selected: Sequence[Problem], every: Sequence[Problem]
) -> tuple[dict[Problem, list[Path]], list[str]]:
    """Also returns the solutions that are left over."""
    if len(selected) == 1 and not source.is_dir():
        return {selected[0]: [source]}, []
    found, strays, stating = defaultdict(list), [], {each.path.resolve() for each in every}
    for file in files_below(source, ".py", ".json") if source.is_dir() else [source]:
        if file.resolve() in stating or (file.suffix == ".json" and not is_solution(file)):
            continue
        by_name = {each.op: each for each in every if each.path.suffix == file.suffix}
        is_surely_one = file.suffix == ".json" or mentions(file, "ModelNew")
        if not is_surely_one:  # it may be one that is broken
            problem = _named_exactly(file, by_name)
        else:
            problem = _named_exactly(file, by_name) or _named_loosely(file, by_name) or _lying_beside(file, by_name)
        if problem and problem in selected:
            found[problem].append(file)
        elif is_surely_one and not problem:
            strays.append(str(file))
    return found, strays


def _named_exactly(file: Path, problems: Mapping[str, Problem]) -> Problem | None:
    if file.suffix == ".json":
        return problems.get(as_name(read_solution(file).definition))
    if not (numbers := _OF_A_KERNELBENCH_RUN.fullmatch(file.stem)):
        return problems.get(as_name(file.stem))
    alike = [each for name, each in problems.items() if name.startswith(f"{numbers[2]}_")]
    levels = {each: re.findall(r"^level_?(\d+)$", each.path.resolve().parent.name) for each in alike}
    return next((each for each, level in levels.items() if level in ([], [numbers[1]])), None)


def _named_loosely(file: Path, problems: Mapping[str, Problem]) -> Problem | None:
    """As in 19_ReLU_second.py, or 19_ReLU/attempt.py."""
    stem = as_name(file.stem)
    begun = [name for name in problems if re.match(rf"{re.escape(name)}[_.-]", stem)]
    return problems.get(max(begun, key=len, default=as_name(file.parent.name))) if file.suffix == ".py" else None


def _lying_beside(file: Path, problems: Mapping[str, Problem]) -> Problem | None:
    """The only one in its folder."""
    beside = [each for each in problems.values() if each.path.resolve().parent == file.resolve().parent]
    is_alone = beside and sum(map(_states_a_problem, file.parent.glob(f"*{file.suffix}"))) == 1
    return beside[0] if is_alone else None


def _told_apart(files: Sequence[Path]) -> list[str]:
    """By as little of the ends of their paths as it takes."""
    depth = next(n for n in range(1, 99) if len({each.parts[-n:] for each in files}) == len(files))
    return [as_name(".".join(each.with_suffix("").parts[-depth:])) for each in files]
