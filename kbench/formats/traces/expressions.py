"""Evaluates the arithmetic that derives one axis of a definition from others, without running it as Python."""

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any

# Far beyond real expressions such as `hidden // heads`. They keep one such as `9 ** 9 ** 9` from hanging a run.
_MAX_CHARACTERS = 1000
_MAX_OPERAND = 2**64
_MAX_EXPONENT = 64

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}


class Expression:
    """A parsed expression over the axes in `names`. Parsing and evaluating take linear time, and raise ValueError."""

    def __init__(self, text: str) -> None:
        if len(text := text.strip()) > _MAX_CHARACTERS:
            raise ValueError(f"is past the limit of {_MAX_CHARACTERS:,} characters")
        try:
            tree = ast.parse(text, mode="eval")
        except (SyntaxError, RecursionError, MemoryError):
            raise ValueError("is no expression") from None
        nodes = [node for node in ast.walk(tree) if isinstance(node, ast.expr)]
        if forbidden := [node for node in nodes if not _is_arithmetic(node)]:
            found = ast.get_source_segment(text, forbidden[0])
            raise ValueError(f"may have only axes, numbers and + - * / // % **, unlike {found!s:.40}")
        self._nodes = nodes[::-1]  # each comes after its operands
        self.names = [node.id for node in nodes if isinstance(node, ast.Name)]

    def evaluate(self, sizes: Mapping[str, int]) -> int:
        values: dict[ast.expr, Any] = {}
        try:
            for node in self._nodes:
                values[node] = _value_of(node, values, sizes)
            size = int(values[self._nodes[-1]])
        except (ArithmeticError, TypeError) as error:
            raise ValueError(f"has no value: {error}") from None
        if not 0 <= size < 2**56:
            raise ValueError(f"gives {size}, which is no size")
        return size


def _is_arithmetic(node: ast.expr) -> bool:
    if isinstance(node, ast.UnaryOp | ast.BinOp):
        return type(node.op) in _OPERATORS
    return isinstance(node, ast.Name) or (isinstance(node, ast.Constant) and isinstance(node.value, int | float))


def _value_of(node: ast.expr, values: Mapping[ast.expr, Any], sizes: Mapping[str, int]) -> Any:
    """Evaluates one node of an expression, given the `values` of its operands and the `sizes` of the axes."""
    match node:
        case ast.Constant(value=value):
            return value
        case ast.Name(id=name):
            return sizes[name]
        case ast.UnaryOp(op=step, operand=operand):
            return _OPERATORS[type(step)](values[operand])
        case ast.BinOp(op=step, left=left, right=right):
            one, other = values[left], values[right]
            if max(abs(one), abs(other)) > _MAX_OPERAND or (isinstance(step, ast.Pow) and abs(other) > _MAX_EXPONENT):
                raise ValueError("is too large")
            return _OPERATORS[type(step)](one, other)
