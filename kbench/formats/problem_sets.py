"""Finds the problems at a path, and pairs each with its solutions. None of their code is run."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..loading.paths import files_below, files_in_folder, may_be_table
from ..model.errors import UsageError
from ..model.op import Table
from ..model.selection import AMONG, Selection
from ..model.text import count, some_of
from .kernelbench import KernelBenchProblem, is_problem
from .owners import Owners, states_a_problem
from .problems import Problem, Solution, as_name
from .traces import TraceProblem
from .traces.definitions import read_definition
from .traces.solutions import read_solution


def problems_at(path: Path) -> list[Problem]:
    """A folder is searched to any depth, unless it is one of tables."""
    if not path.is_dir():
        return [_problem_in(path)] if path.suffix == ".json" or is_problem(path) else []
    own = files_in_folder(path)
    files = own if any(map(may_be_table, own)) else files_below(path, ".py", ".json")
    return [_problem_in(each) for each in files if states_a_problem(each)]


def _problem_in(file: Path) -> Problem:
    if file.suffix == ".json":
        return TraceProblem(as_name(read_definition(file).name), file)
    return KernelBenchProblem(as_name(file.stem), file)


def pair_solutions(selection: Selection, tables: Sequence[Table]) -> tuple[dict[Table, list[Solution]], list[str]]:
    """Returns the solutions of each selected problem, and notes on the files and problems that found no partner."""
    paired: dict[Table, list[Solution]] = defaultdict(list)
    notes = []
    for given in (each for each in selection.impls if not each.function):
        problems = [x for x in tables if isinstance(x, Problem) and given in selection.impls_for(x.op)]
        if not problems:
            raise UsageError(f"{given.source} is no kernel for {tables[0].op}; name a function, as in FILE.py:FUNCTION")
        files, strays = _files_by_problem(Path(given.source), problems, selection.cases)
        unsolved = [each.op for each in problems if each not in files]
        for problem, own in files.items():
            names = [f"{given.name}{AMONG}{each}" for each in _told_apart(own)] if len(own) > 1 else [given.name]
            paired[problem] += (problem.solved_by(*each, len(problems)) for each in zip(names, own, strict=True))
        if unsolved:
            notes.append(f"{given.source} has no solution for {count(len(unsolved), 'problem')}: {some_of(unsolved)}")
        if strays and not selection.ops:
            notes.append(f"no problem has the name of {some_of(strays)}")
    return paired, notes


def _files_by_problem(
    source: Path, selected: Sequence[Problem], cases: Sequence[str]
) -> tuple[dict[Problem, list[Path]], list[str]]:
    """Returns the files of solutions at `source` by their problems, and those that belong to no problem."""
    if not source.is_dir():
        if source.suffix == ".json":
            read_solution(source)  # named by itself, a malformed one is bad usage; in a folder it is a wrong solution
        if len(selected) == 1:
            return {selected[0]: [source]}, []
    # Among all the problems, or a file might go to a selected one with a shorter name.
    owners = Owners([each for path in cases for each in problems_at(Path(path))], source)
    found, strays, wanted = defaultdict(list), [], set(selected)
    for file in files_below(source, ".py", ".json") if source.is_dir() else [source]:
        is_solution, problem = owners.of(file)
        if problem and problem in wanted:
            found[problem].append(file)
        elif is_solution and not problem:
            strays.append(str(file))
    return found, strays


def _told_apart(files: Sequence[Path]) -> list[str]:
    """Names each file by as little of the end of its path as makes it unique."""
    depth = next(n for n in range(1, 99) if len({each.parts[-n:] for each in files}) == len(files))
    return [as_name(".".join(each.with_suffix("").parts[-depth:])) for each in files]
