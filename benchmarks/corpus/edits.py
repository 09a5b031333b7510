"""Lists the small faults that can be planted in a function's syntax tree.

Comparisons and loop bounds are put off by one. Arithmetic is changed only where it does not compute an address, since a
wild address says nothing about a tolerance.
"""

import ast
import copy
from collections.abc import Iterator, Mapping
from typing import NamedTuple

FACTOR = 1.02  # by which a constant or a stored value is off

_OFF_BY_ONE = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt}
_SWAPPED = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult}
_RANGES = ("range", "tl.range", "tl.static_range")
_WRITES = ("store", "atomic_add")
_INDEXING = ("load", "make_block_ptr", "make_tensor_descriptor", "advance", "range", "arange", "zeros", "full")


class Edit(NamedTuple):
    """The replacement of one node of a syntax tree."""

    kind: str
    old: ast.expr | ast.stmt
    new: str

    def apply(self, function: ast.FunctionDef) -> ast.FunctionDef:
        """Returns a copy of the function that holds the old node, with the new one in its place."""
        new = ast.parse(self.new, mode="eval").body if isinstance(self.old, ast.expr) else ast.parse(self.new).body[0]
        return copy.deepcopy(function, {id(self.old): new})


def live_nodes(node: ast.AST, constants: Mapping[str, object]) -> Iterator[ast.AST]:
    """Yields a node and all below it, without the branches that a launch's constants rule out, or their conditions."""
    yield node
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.FunctionDef):
        children = list(node.body)
    elif isinstance(node, ast.If | ast.IfExp) and (is_taken := _value(node.test, constants)) is not None:
        branch = node.body if is_taken else node.orelse
        children = list(branch) if isinstance(branch, list) else [branch]
    for child in children:
        yield from live_nodes(child, constants)


def _value(condition: ast.expr, constants: Mapping[str, object]) -> bool | None:
    """Returns a condition's truth, or None if it depends on more than the constants."""
    try:
        return bool(eval(ast.unparse(condition), {"__builtins__": {}}, dict(constants)))
    except Exception:
        return None


def edits(function: ast.FunctionDef, constants: Mapping[str, object], narrow: str) -> Iterator[Edit]:
    """Yields every edit of a function's live code. `narrow` spells the 16-bit dtype of a planted accumulator."""
    nodes = list(live_nodes(function, constants))
    indexing, in_loop = (
        _indexing(nodes),
        {x for each in nodes if isinstance(each, ast.For | ast.While) for x in ast.walk(each)},
    )
    for node in nodes:
        yield from _off_by_one(node)
        if node not in indexing:
            yield from _arithmetic(node)
            if node in in_loop:
                yield from _narrow_accumulator(node, narrow)


def _method(node: ast.AST) -> str:
    """Returns the last part of the name that a node calls, such as "load", or "" if it is no call."""
    return ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else ""


def _names(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)} - {"tl"}


def _targets(node: ast.AST) -> set[str]:
    if isinstance(node, ast.Assign):
        return _names(node.targets[0])
    return _names(node.target) if isinstance(node, ast.AugAssign | ast.AnnAssign) else set()


def _indexing(nodes: list[ast.AST]) -> set[ast.AST]:
    """Returns the nodes that compute an address, a mask, a shape or a loop's bound, or that flow into one."""
    roots: list[ast.AST] = [each.test for each in nodes if isinstance(each, ast.While)]
    for call in (each for each in nodes if isinstance(each, ast.Call)):
        if _method(call) in _INDEXING:
            roots.append(call)
        elif _method(call) in _WRITES:
            roots += [*call.args[:1], *call.args[2:], *call.keywords]
    names = {name for each in roots for name in _names(each)}
    assignments: list[ast.AST] = []
    while len(assignments) < len(assignments := [each for each in nodes if _targets(each) & names]):
        names |= {name for each in assignments for name in _names(each)}
    return {node for each in (*roots, *assignments) for node in ast.walk(each)}


def _off_by_one(node: ast.AST) -> Iterator[Edit]:
    if isinstance(node, ast.Compare) and len(node.ops) == 1 and (other := _OFF_BY_ONE.get(type(node.ops[0]))):
        yield Edit("comparison", node, ast.unparse(ast.Compare(node.left, [other()], node.comparators)))
    if isinstance(node, ast.Call) and ast.unparse(node.func) in _RANGES:
        stop, step = node.args[min(1, len(node.args) - 1)], ast.unparse(node.args[2]) if node.args[2:] else "1"
        yield Edit("loop bound", stop, f"({ast.unparse(stop)}) - ({step})")


def _arithmetic(node: ast.AST) -> Iterator[Edit]:
    if isinstance(node, ast.BinOp) and (other := _SWAPPED.get(type(node.op))):
        kind = "dropped term" if isinstance(node.op, ast.Add | ast.Sub) else "dropped factor"
        yield Edit(kind, node, ast.unparse(node.right if isinstance(node.left, ast.Constant) else node.left))
        yield Edit("operator", node, ast.unparse(ast.BinOp(node.left, other(), node.right)))
    elif isinstance(node, ast.AugAssign) and type(node.op) in _SWAPPED:
        yield Edit("dropped term" if isinstance(node.op, ast.Add | ast.Sub) else "dropped factor", node, "pass")
    elif isinstance(node, ast.Constant) and isinstance(node.value, float) and node.value:
        yield Edit("constant", node, repr(node.value * FACTOR))
    elif isinstance(node, ast.Call) and _method(node) in _WRITES and node.args[1:]:
        stored = node.args[1]
        if isinstance(stored, ast.Call) and isinstance(stored.func, ast.Attribute) and stored.func.attr == "to":
            stored = stored.func.value  # a block pointer takes only its own dtype
        yield Edit("scaled store", stored, f"({ast.unparse(stored)}) * {FACTOR}")


def _narrow_accumulator(node: ast.AST, narrow: str) -> Iterator[Edit]:
    """Rounds a variable to 16 bits each time that it is updated from itself."""
    if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Add):
        target, value = node.target, ast.unparse(ast.BinOp(node.target, node.op, node.value))
    elif isinstance(node, ast.Assign) and _targets(node) <= _names(node.value) and _adds(node.value):
        target, value = node.targets[0], ast.unparse(node.value)  # type: ignore[assignment]
    else:
        return
    if isinstance(target, ast.Name):
        yield Edit("16-bit accumulator", node, f"{target.id} = ({value}).to({narrow}).to(tl.float32)")


def _adds(value: ast.expr) -> bool:
    return _method(value) == "dot" or (isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add))
