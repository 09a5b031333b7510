"""Plans a run in a process of its own. Another tree's tables need that, and a user's files may print, exit or crash."""

import pickle
import subprocess
import tempfile
import traceback
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import NothingToRun, UsageError
from ..text import one_line
from .child import Tree, python_command

if TYPE_CHECKING:
    from ..selection import Selection
    from .plan import Plan


def plan_safely(selection: "Selection") -> "Plan":
    """As `make_plan`, without a user's code in this process."""
    if not selection.has_own_code:
        from .plan import make_plan

        return make_plan(selection)
    plan = plan_apart(selection)
    if not plan.batches:
        raise UsageError(plan.notes[0])
    return plan


def plan_apart(selection: "Selection", tree: Tree | None = None, is_base: bool = False) -> "Plan":
    """A plan with no batches, if nothing would run, has the reason as its note. A base may lack what is selected."""
    with tempfile.NamedTemporaryFile() as exchange, tempfile.TemporaryFile() as output:
        Path(exchange.name).write_bytes(pickle.dumps((selection, tree, is_base)))
        command = python_command(__name__, exchange.name, tree)
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=output) as child:
            try:
                from .plan import Plan  # imports torch while the child does

                child.wait()
            finally:
                child.kill()
        plan = pickle.load(exchange)
        if not isinstance(plan, Plan | str):
            output.seek(0)
            last_line = one_line(output.read().decode(errors="replace").strip().rpartition("\n")[2], 300)
            ending = f"was killed by signal {-child.returncode}" if child.returncode < 0 else "exited"
            plan = f"the process {ending} while importing the kernels and tables" + f": {last_line}" * bool(last_line)
    if isinstance(plan, Plan):
        return replace(plan, tree=tree, selection=selection)
    if tree is None:
        raise UsageError(plan)
    for copy in filter(None, [tree.folder, tree.mirror and tree.mirror.copy]):
        plan = plan.replace(f"{copy}/", "")
    raise UsageError(f"{'in' if selection.has_own_code else 'cannot load the tables of'} {tree.label}: {plan}")


def main(exchange: str) -> None:
    Path(exchange).write_bytes(pickle.dumps(_plan_or_problem(*pickle.loads(Path(exchange).read_bytes()))))


def _plan_or_problem(selection: "Selection", tree: Tree | None, is_base: bool) -> "Plan | str":
    from .. import cases
    from .plan import Plan, make_plan, prepare_for_own_code

    try:
        prepare_for_own_code(selection)
        if tree:
            selection = _what_exists(selection, tree, is_base)
        return make_plan(selection)
    except NothingToRun as nothing:
        return Plan(selection, [], [str(nothing)])
    except UsageError as problem:
        return str(problem)
    except Exception as error:
        folder = str(Path(cases.__path__[0]).parent)
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(folder)]
        where = f"{frames[-1].filename}, line {frames[-1].lineno}: " if frames else ""
        return f"{where}{type(error).__name__}: {one_line(str(error), 300)}"


def _what_exists(selection: "Selection", tree: Tree, is_base: bool) -> "Selection":
    """One side of a gate may lack an operator, and the base a user's file or function."""
    from .. import catalog
    from ..own.loading import NoSuchFunction, load_impl

    if selection.has_own_code and not is_base:
        return selection

    def there(path: str) -> str:
        return str(tree.mirror.reflect(selection.start / path)) if tree.mirror else path

    impls = []
    for each in (x._replace(source=there(x.source)) if x.is_file else x for x in selection.impls):
        with suppress(NoSuchFunction):
            if not each.is_file or Path(each.source).is_file():
                load_impl(each)
                impls.append(each)
    cases = tuple(path for path in map(there, selection.cases) if Path(path).exists())
    known = {*catalog.tables(), *catalog.own_tables(cases)}
    ops = tuple(op for op in selection.ops if op in known or op.startswith(catalog.TORCH_PREFIX))
    impls = [each for each in impls if each.op in ("", *known) or each.op.startswith(catalog.TORCH_PREFIX)]
    if selection.ops and not ops:
        raise NothingToRun(f"there is no table for {selection.ops[0]}")
    has_operator = ops or cases or any(each.op for each in impls)
    if selection.has_own_code and not (has_operator and (impls or cases or selection.backends)):
        raise NothingToRun("none of the kernels is there")
    return replace(selection, ops=ops, impls=tuple(impls), cases=cases, may_lack=True)
