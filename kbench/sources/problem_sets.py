"""Finds the problems at a path, and pairs each with its solutions. None of their code is run."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..model.errors import UsageError
from ..model.op import Table
from ..model.selection import AMONG, EntryPoint, Selection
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
        files, strays = _files_by_problem(given, problems)
        for problem, own in files.items():
            names = [f"{given.name}{AMONG}{each}" for each in _told_apart(own)] if len(own) > 1 else [given.name]
            paired[problem] += map(problem.solved_by, names, own)
        if unsolved := [each.op for each in problems if each not in files]:
            left_out = count(len(unsolved), "problem")
            notes.append(f"{given.source} has no solution for {left_out}, which no share counts: {some_of(unsolved)}")
        if strays and not selection.ops:
            notes.append(f"no problem has the name of {some_of(strays)}")
    return paired, notes


def _files_by_problem(given: EntryPoint, problems: Sequence[Problem]) -> tuple[dict[Problem, list[Path]], list[str]]:
    """Also returns the solutions that are left over."""
    source = Path(given.source)
    if len(problems) == 1 and not source.is_dir():
        return {problems[0]: [source]}, []
    found, strays, stating = defaultdict(list), [], {each.path.resolve() for each in problems}
    for file in files_below(source, ".py", ".json") if source.is_dir() else [source]:
        if file.resolve() in stating or (file.suffix == ".json" and not is_solution(file)):
            continue
        if problem := _solved_by(file, problems):
            found[problem].append(file)
        elif file.suffix == ".json" or mentions(file, "ModelNew"):
            strays.append(file)
    if len(problems) == 1 and not found and source.resolve() == problems[0].path.resolve().parent:
        return {problems[0]: strays} if strays else {}, []
    return found, list(map(str, strays))


def _solved_by(file: Path, problems: Sequence[Problem]) -> Problem | None:
    if file.suffix == ".json":
        name, definitions = as_name(read_solution(file).definition), [x for x in problems if x.path.suffix == ".json"]
        beside = file.resolve().with_name("definition.json")
        return next((x for x in definitions if x.op == name), None) or next(
            (x for x in definitions if x.path.resolve() == beside), None
        )
    by_name, stem = {each.op: each for each in problems if each.path.suffix == ".py"}, as_name(file.stem)
    if numbers := _OF_A_KERNELBENCH_RUN.fullmatch(stem):
        alike = [each for each in by_name.values() if each.op.startswith(f"{numbers[2]}_")]
        levels = {each: re.findall(r"^level_?(\d+)$", each.path.resolve().parent.name) for each in alike}
        return next((each for each, level in levels.items() if level in ([], [numbers[1]])), None)
    if stem in by_name or not mentions(file, "ModelNew"):
        return by_name.get(stem)
    begun = [name for name in by_name if stem.startswith(name) and not stem[len(name)].isalnum()]
    return by_name.get(max(begun, key=len, default=as_name(file.parent.name)))


def _told_apart(files: Sequence[Path]) -> list[str]:
    """By as little of the ends of their paths as it takes."""
    depth = next(n for n in range(1, 99) if len({each.parts[-n:] for each in files}) == len(files))
    return [as_name(".".join(each.with_suffix("").parts[-depth:])) for each in files]
