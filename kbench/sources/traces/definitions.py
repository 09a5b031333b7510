"""A definition: the axes, tensors and reference of one problem."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ...model import dtypes
from ...model.errors import UsageError
from ...model.layouts import Shape
from ..paths import mentions
from .documents import Field, read_json
from .expressions import evaluate


class Operand(NamedTuple):
    shape: tuple[str | int, ...] | None  # None for a Python scalar
    dtype: str  # as the file spells it

    def sized(self, sizes: Mapping[str, int]) -> Shape:
        return tuple(sizes[each] if isinstance(each, str) else each for each in self.shape or ())


@dataclass(frozen=True)
class Definition:
    name: str
    constants: Mapping[str, int]
    variables: tuple[str, ...]
    expressions: Mapping[str, Field]
    inputs: Mapping[str, Operand]
    outputs: Mapping[str, Operand]
    reference: str  # its source
    makes_inputs: str  # the name of a function there, if it has one

    @property
    def unsupported_dtype(self) -> str | None:
        operands = (*self.inputs.values(), *self.outputs.values())
        return next((each.dtype for each in operands if each.dtype.startswith("float4")), None)

    def sizes(self, variables: Mapping[str, int]) -> dict[str, int]:
        """Of every axis."""
        known = {**self.constants, **{name: variables[name] for name in self.variables}}

        def look_up(name: str) -> int:
            if name not in known and name not in self.expressions:
                raise ValueError(f"names {name}, which is no axis")
            return known[name] if name in known else evaluate(self.expressions[name].of(str), look_up)

        for name, expression in self.expressions.items():
            try:
                known[name] = look_up(name)
            except ValueError as error:
                expression.fail(str(error))
        return known


def is_definition(file: Path) -> bool:
    """In a folder. One that lies where definitions do is taken for one, however broken it is."""
    is_in_place = file.name == "definition.json" or "definitions" in file.absolute().parts[-3:]
    return is_in_place or (mentions(file, '"axes"', '"reference"') and not mentions(file, '"sources"'))


def read_definition(file: Path) -> Definition:
    whole = read_json(file)
    if "sources" in whole.of(dict) and "axes" not in whole.of(dict):
        raise UsageError(f"{file} is a solution, which --impl takes; --cases takes its definition")
    axes = whole.required("axes").members()
    kinds = {name: each.required("type").of(str) for name, each in axes.items()}
    for name in (name for name, kind in kinds.items() if kind not in ("const", "var", "expr")):
        axes[name].get("type").fail(f"must be const, var or expr, not {kinds[name]!r}")
    if not (outputs := _operands(whole.required("outputs"), kinds)):
        whole.get("outputs").fail("is empty")
    if not whole.required("name").of(str):
        whole.get("name").fail("is empty")
    makes_inputs = whole.get("custom_inputs_entrypoint", "").of(str)
    return Definition(
        whole.get("name").of(str),
        {name: each.required("value").size() for name, each in axes.items() if kinds[name] == "const"},
        tuple(name for name in axes if kinds[name] == "var"),
        {name: each.required("expression") for name, each in axes.items() if kinds[name] == "expr"},
        _operands(whole.required("inputs"), kinds),
        outputs,
        _source(whole.required("reference"), *filter(None, ["run", makes_inputs])),
        makes_inputs,
    )


def _operands(listed: Field, axes: Mapping[str, str]) -> dict[str, Operand]:
    found = {}
    for name, each in listed.members().items():
        shape, dtype = each.required("shape"), each.required("dtype")
        sizes = None if shape.value is None else tuple(_dimension(x, axes) for x in shape.items())
        found[name] = Operand(sizes, _dtype(dtype))
    return found


def _dimension(given: Field, axes: Mapping[str, str]) -> str | int:
    if isinstance(given.value, int):
        return given.size()
    if (name := given.of(str)) not in axes and not name.isdecimal():
        given.fail(f"names {name[:40]!r}, which is no axis")
    return name if name in axes else int(name[:17])


def _dtype(given: Field) -> str:
    if (name := given.of(str)).startswith("float4"):
        return name
    with suppress(UsageError):
        return dtypes.parse(name)
    given.fail(f"names {name[:40]!r}, which is no dtype")


def _source(given: Field, *functions: str) -> str:
    try:
        tree = ast.parse(given.of(str))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        given.fail(f"is not Python: {error}")
    bound = {getattr(node, part, None) for node in ast.walk(tree) for part in ("name", "asname", "id")}
    for name in set(functions) - bound:
        given.fail(f"defines no function {name}")
    return given.of(str)
