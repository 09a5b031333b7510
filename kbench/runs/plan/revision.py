"""Adapts a selection to one side of a gate, which has its own copy of the files and may lack some of them."""

from dataclasses import replace
from pathlib import Path

from ...formats.tables import user_tables
from ...loading.importing import NoSuchFunction, load_function
from ...model.backends import builtin_tables
from ...model.checkout import Checkout, Mirror
from ...model.errors import NothingToRun
from ...model.selection import TORCH_PREFIX, EntryPoint, Selection


def selection_for(checkout: Checkout, selection: Selection) -> Selection:
    """Returns the part of a selection that one side of a gate has, with the paths of that side's files.

    Either side may lack one of kbench's operators, but only the base may lack a user's file or function.
    """
    if checkout.mirror:
        selection = _with_paths_in(checkout.mirror, selection)
    if selection.has_user_code and not checkout.is_base:
        return selection
    return _without_missing(selection)


def _with_paths_in(mirror: Mirror, selection: Selection) -> Selection:
    start = mirror.top / Path.cwd().relative_to(mirror.copy)  # the worker runs in the copy

    def reflect(path: str) -> str:
        return str(mirror.reflect(start / path))

    impls = (each._replace(source=reflect(each.source)) if each.is_file else each for each in selection.impls)
    return replace(selection, impls=tuple(impls), cases=tuple(map(reflect, selection.cases)))


def _without_missing(selection: Selection) -> Selection:
    """Leaves out the operators, tables and functions that do not exist. Raises NothingToRun if no kernel remains."""
    impls = list(filter(_exists, selection.impls))
    cases = tuple(path for path in selection.cases if Path(path).exists())
    known = {*builtin_tables(), *user_tables(cases)}
    ops = tuple(op for op in selection.ops if op in known or op.startswith(TORCH_PREFIX))
    impls = [each for each in impls if not each.op or each.op in known or each.op.startswith(TORCH_PREFIX)]
    if selection.ops and not ops:
        raise NothingToRun(f"there is no table for {selection.ops[0]}")
    has_operator = ops or cases or any(each.op for each in impls)
    if selection.has_user_code and not (has_operator and (impls or cases or selection.backends)):
        raise NothingToRun("none of the kernels is there")
    return replace(selection, ops=ops, impls=tuple(impls), cases=cases)


def _exists(impl: EntryPoint) -> bool:
    if impl.is_file and not Path(impl.source).exists():
        return False
    if impl.function:
        try:
            load_function(impl)
        except NoSuchFunction:
            return False
    return True
