"""The arithmetic that gives one axis from others. It is never run as Python."""

import ast
import operator
from collections.abc import Callable
from typing import Any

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
_LARGEST = 2**64


def evaluate(expression: str, look_up: Callable[[str], int]) -> int:
    """Raises ValueError."""

    def value_of(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() | float() as value):
                return value
            case ast.Name(id=name):
                return look_up(name)
            case ast.UnaryOp(op=step, operand=operand) if type(step) in _OPERATORS:
                return _OPERATORS[type(step)](value_of(operand))
            case ast.BinOp(op=step, left=left, right=right) if type(step) in _OPERATORS:
                one, other = value_of(left), value_of(right)
                if max(abs(one), abs(other)) > _LARGEST or (isinstance(step, ast.Pow) and abs(other) > 64):
                    raise ValueError("is too large")
                return _OPERATORS[type(step)](one, other)
        raise ValueError(f"may have only axes, numbers and + - * / // % **, unlike {ast.unparse(node)[:40]}")

    try:
        size = int(value_of(ast.parse(expression.strip(), mode="eval").body))
    except SyntaxError:
        raise ValueError("is no expression") from None
    except RecursionError:
        raise ValueError("depends on itself") from None
    except (ArithmeticError, TypeError) as error:
        raise ValueError(f"has no value: {error}") from None
    if not 0 <= size < 2**56:
        raise ValueError(f"gives {size}, which is no size")
    return size
