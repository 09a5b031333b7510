"""Finds the problems at a path, in any format, and pairs each with its solutions. None of their code is run."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..loading.paths import files_below, files_in_folder, may_be_table
from ..model.errors import UsageError
from ..model.op import Table
from ..model.selection import SOLUTION_SEPARATOR, Selection
from ..model.text import count, some_of
from .kernelbench import KernelBenchFormat
from .problem_format import ProblemFormat, ProblemIndex
from .problems import Problem, Solution, as_name
from .traces import TraceFormat

# Where two formats have the same suffix, the first that recognises a file gets it.
PROBLEM_FORMATS: list[ProblemFormat] = [
    KernelBenchFormat(),
    TraceFormat(),
]


def problems_at(path: Path) -> list[Problem]:
    """Returns the problems in a file or a folder. A folder is searched recursively, unless it holds a kbench table."""
    if not path.is_dir():
        return _read_problem(path, _formats_for(path))
    files = files_in_folder(path)
    if not any(map(may_be_table, files)):
        files = candidate_files(path)
    problems = []
    for file in files:
        problems += _read_problem(file, [each for each in _formats_for(file) if each.is_problem(file)])
    return problems


def candidate_files(folder: Path) -> list[Path]:
    """Returns every file below a folder whose suffix is that of a problem or a solution."""
    return files_below(folder, *(each.suffix for each in PROBLEM_FORMATS))


def pair_solutions(selection: Selection, tables: Sequence[Table]) -> tuple[dict[Table, list[Solution]], list[str]]:
    """Returns the solutions of each selected problem, and notes on the files and problems that found no partner."""
    paired: dict[Table, list[Solution]] = defaultdict(list)
    notes = []
    for given in selection.impls:
        if given.function:
            continue
        problems = [x for x in tables if isinstance(x, Problem) and given in selection.impls_for(x.op)]
        if not problems:
            raise UsageError(f"{given.source} is no kernel for {tables[0].op}; name a function, as in FILE.py:FUNCTION")
        files_of, unmatched = _files_by_problem(Path(given.source), problems, selection.cases)
        for problem, files in files_of.items():
            for name, file in zip(_backend_names(given.name, files), files, strict=True):
                paired[problem].append(problem.solved_by(name, file, len(problems)))
        if unsolved := [each.op for each in problems if each not in files_of]:
            notes.append(f"{given.source} has no solution for {count(len(unsolved), 'problem')}: {some_of(unsolved)}")
        if unmatched and not selection.ops:
            notes.append(f"no problem has the name of {some_of(unmatched)}")
    return paired, notes


def _formats_for(file: Path) -> list[ProblemFormat]:
    return [each for each in PROBLEM_FORMATS if each.suffix == file.suffix]


def _read_problem(file: Path, formats: Sequence[ProblemFormat]) -> list[Problem]:
    """Returns a list of the one problem that the first of `formats` finds in a file, or an empty list."""
    for each in formats:
        if problem := each.read_problem(file):
            return [problem]
    return []


def _files_by_problem(
    source: Path, selected: Sequence[Problem], cases: Sequence[str]
) -> tuple[dict[Problem, list[Path]], list[str]]:
    """Returns the solution files at `source` by their selected problems, and those that belong to no problem."""
    if source.is_dir():
        files = candidate_files(source)
    else:
        # A malformed solution is bad usage if it is named directly, and only an incorrect solution in a folder.
        for problem_format in _formats_for(source):
            problem_format.check_solution(source)
        if len(selected) == 1:
            return {selected[0]: [source]}, []
        files = [source]
    # Unselected problems are indexed too, or their solutions might go to a selected one with a shorter name.
    problems = [each for path in cases for each in problems_at(Path(path))]
    indexes = [ProblemIndex(each, problems, source) for each in PROBLEM_FORMATS]
    problem_files = {each.path.resolve() for each in problems}
    found, unmatched, wanted = defaultdict(list), [], set(selected)
    for file in files:
        if file.resolve() in problem_files:
            continue
        matches = [each.format.match(file, each) for each in indexes if each.format.suffix == file.suffix]
        problem = next((each.problem for each in matches if each.problem), None)
        if problem and problem in wanted:
            found[problem].append(file)
        elif not problem and any(each.looks_like_solution for each in matches):
            unmatched.append(str(file))
    return found, unmatched


def _backend_names(name: str, files: Sequence[Path]) -> list[str]:
    """Returns a backend name for each of a problem's solutions. Several get the shortest unique ends of their paths."""
    if len(files) == 1:
        return [name]
    depth = 1
    while len({each.parts[-depth:] for each in files}) < len(files):
        depth += 1
    return [name + SOLUTION_SEPARATOR + as_name(".".join(each.with_suffix("").parts[-depth:])) for each in files]
