"""Scales a grid that a wrapper has computed from a block size, when that size is replaced."""

import ast
import inspect
import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any


@cache
def tile_sizes(function: Callable[..., Any]) -> set[tuple[int, str]]:
    """Returns each axis of a kernel's grid with a name that its program ID is multiplied by, such as (0, "BLOCK").

    An ID may pass through variables, casts, `//` and `%`, as when a product's tiles are numbered along one axis.
    """
    axes: dict[str, set[int]] = {}

    def axes_in(node: ast.AST) -> set[int]:
        match node:
            case ast.Call(func=ast.Attribute(attr="program_id")):
                given = [*node.args, *(each.value for each in node.keywords)]
                return {x.value for x in given if isinstance(x, ast.Constant) and isinstance(x.value, int)}
            case ast.Name():
                return axes.get(node.id, set())
            case ast.BinOp(op=ast.Mult(), left=left, right=right) if _constexpr_in(left, right, function):
                return set()  # an offset, and no longer an ID
        return set().union(*map(axes_in, ast.iter_child_nodes(node)))

    found: set[tuple[int, str]] = set()
    tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    nodes = (each for each in ast.walk(tree) if isinstance(each, ast.Assign | ast.BinOp))
    for node in sorted(nodes, key=lambda each: (each.lineno, isinstance(each, ast.Assign))):
        if isinstance(node, ast.Assign):
            for target in node.targets:
                is_paired = isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple)
                names, values = (vars(x)["elts"] if is_paired else [x] for x in (target, node.value))
                axes |= {x.id: axes_in(y) for x, y in zip(names, values, strict=False) if isinstance(x, ast.Name)}
        elif isinstance(node.op, ast.Mult) and (name := _constexpr_in(node.left, node.right, function)):
            found |= {(axis, name) for axis in axes_in(node.left) | axes_in(node.right)}
    return found


def _constexpr_in(left: ast.expr, right: ast.expr, function: Callable[..., Any]) -> str:
    names = (each.id for each in (left, right) if isinstance(each, ast.Name))
    return next((name for name in names if "constexpr" in str(function.__annotations__.get(name))), "")


def scaled(
    grid: Sequence[int], function: Callable[..., Any], arguments: Mapping[str, Any], values: Mapping[str, Any]
) -> tuple[tuple[int, ...], set[str]]:
    """Returns the grid for a launch whose `arguments` get other `values`, and the names that it was scaled by.

    An axis of cdiv(n, old) for an integer argument n becomes cdiv(n, new). Any other grows by old / new, rounded up.
    """
    sizes, followed = list(grid), set()
    for axis, name in sorted(tile_sizes(function)):
        old, new = arguments.get(name), values.get(name)
        if axis < len(sizes) and type(old) is int and type(new) is int and 0 < old != new > 0:
            lengths = [n for n in arguments.values() if type(n) is int and math.ceil(n / old) == sizes[axis]]
            sizes[axis] = math.ceil(max(lengths, default=sizes[axis] * old) / new)
            followed.add(name)
    return tuple(sizes), followed
