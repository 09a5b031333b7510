"""Scales a grid that a wrapper has computed from a block size, when that size is replaced."""

import ast
import inspect
import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import combinations, product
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
    return next((name for name in names if _is_constexpr(name, function)), "")


def _is_constexpr(name: str, function: Callable[..., Any]) -> bool:
    return "constexpr" in str(function.__annotations__.get(name))


def scaled(
    grid: Sequence[int], function: Callable[..., Any], arguments: Mapping[str, Any], values: Mapping[str, Any]
) -> tuple[tuple[int, ...], set[str]]:
    """Returns the grid for a launch whose `arguments` get other `values`, and the names that it was scaled by.

    An axis is scaled if it equals cdiv(n, BLOCK) for an integer argument n, or a product of two such, as for the tiles
    of a matrix. If it equals neither and has only one tile size, it is multiplied by old / new.
    """
    sizes, followed = list(grid), set()
    runtime = (each for name, each in arguments.items() if not _is_constexpr(name, function))
    lengths = sorted({each for each in runtime if type(each) is int}, reverse=True)
    for axis, size in enumerate(grid):
        names = sorted(
            x for at, x in tile_sizes(function) if at == axis and type(arguments.get(x)) is int and arguments[x] > 0
        )
        groups = (each for number in (2, 1) for each in combinations(names, number))
        options = (
            dict(zip(group, each, strict=True)) for group in groups for each in product(lengths, repeat=len(group))
        )
        # A length within one tile fits any grid, so those that span several are preferred.
        fitting = [each for each in options if _tiles(each, arguments) == size]
        fallback = {names[0]: size * arguments[names[0]]} if len(names) == 1 else {}
        tiled = max(fitting, key=lambda each: sum(n > arguments[x] for x, n in each.items()), default=fallback)
        if changed := {x for x in tiled if type(new := values.get(x)) is int and 0 < new != arguments[x]}:
            sizes[axis] = _tiles(tiled, {**arguments, **{x: values[x] for x in changed}})
            followed |= changed
    return tuple(sizes), followed


def _tiles(lengths: Mapping[str, int], tile: Mapping[str, Any]) -> int:
    """Returns the number of tiles that cover some lengths, each under the name of its tile's size."""
    return math.prod(math.ceil(length / tile[name]) for name, length in lengths.items())
