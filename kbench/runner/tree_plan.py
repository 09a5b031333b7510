"""Plans a run on another tree's tables, which only a process of their own can import."""

import pickle
import subprocess
import sys
import tempfile
import traceback
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import UsageError
from ..text import one_line
from .child import Tree, python_command

if TYPE_CHECKING:
    from ..selection import Selection
    from .plan import Plan


def plan_tree(tree: Tree, selection: "Selection") -> "Plan":
    """A plan with no batches, if nothing would run, has the reason as its note."""
    with tempfile.NamedTemporaryFile() as answer:
        child = subprocess.run(
            python_command(__name__, answer.name, tree.folder), input=pickle.dumps(selection), capture_output=True
        )
        plan: Plan | str = pickle.load(answer) if child.returncode == 0 else _last_words(child)
    if isinstance(plan, str):
        raise UsageError(f"cannot load the tables of {tree.label}: {plan.replace(f'{tree.folder}/', '')}")
    return replace(plan, tree=tree)


def _last_words(child: "subprocess.CompletedProcess[bytes]") -> str:
    last_line = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return one_line(last_line, 300) or f"the process ended with status {child.returncode}"


def main(answer: str) -> None:
    Path(answer).write_bytes(pickle.dumps(_plan_or_problem(pickle.load(sys.stdin.buffer))))


def _plan_or_problem(selection: "Selection") -> "Plan | str":
    from .. import cases, catalog
    from .plan import Plan, make_plan

    tables = catalog.tables()
    ops = tuple(op for op in selection.ops if op in tables)
    try:
        if selection.ops and not ops:
            raise UsageError(f"there is no table for {selection.ops[0]}")
        return replace(make_plan(replace(selection, ops=ops)), selection=selection)
    except UsageError as nothing:
        return Plan(selection, [], [str(nothing)])
    except Exception as error:
        tree = str(Path(cases.__path__[0]).parent)
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(tree)]
        where = f"{frames[-1].filename}, line {frames[-1].lineno}: " if frames else ""
        return f"{where}{type(error).__name__}: {one_line(str(error), 300)}"
