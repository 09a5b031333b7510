"""The part of a selection that one side of a gate has."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...formats.tables import user_tables
from ...loading.importing import NoSuchFunction, load_function
from ...model.builtin import builtin_tables
from ...model.checkout import Checkout
from ...model.errors import NothingToRun
from ...model.selection import TORCH_PREFIX, Selection


def what_exists(selection: Selection, checkout: Checkout) -> Selection:
    """Either side may lack an operator of kbench's, and the base a user's file or function."""

    def there(path: str) -> str:
        if not (mirror := checkout.mirror):
            return path
        start = mirror.top / Path.cwd().relative_to(mirror.copy)  # the worker is in the copy
        return str(mirror.reflect(start / path))

    impls = [each._replace(source=there(each.source)) if each.is_file else each for each in selection.impls]
    if selection.has_user_code and not checkout.is_base:
        return replace(selection, impls=tuple(impls), cases=tuple(map(there, selection.cases)))
    wanted, impls = impls, []
    for each in wanted:
        with suppress(NoSuchFunction):
            if not each.is_file or Path(each.source).exists():
                if each.function:
                    load_function(each)
                impls.append(each)
    cases = tuple(path for path in map(there, selection.cases) if Path(path).exists())
    known = {*builtin_tables(), *user_tables(cases)}
    ops = tuple(op for op in selection.ops if op in known or op.startswith(TORCH_PREFIX))
    impls = [each for each in impls if each.op in ("", *known) or each.op.startswith(TORCH_PREFIX)]
    if selection.ops and not ops:
        raise NothingToRun(f"there is no table for {selection.ops[0]}")
    has_operator = ops or cases or any(each.op for each in impls)
    if selection.has_user_code and not (has_operator and (impls or cases or selection.backends)):
        raise NothingToRun("none of the kernels is there")
    return replace(selection, ops=ops, impls=tuple(impls), cases=cases)
