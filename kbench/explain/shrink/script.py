"""A failing call as a Python file that needs only torch and the kernel."""

import base64
import os
import sys
import textwrap
import zlib
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import torch

from ...calls.dispatch import is_plain
from ...calls.inputs import Inputs
from ...calls.invocation import gradient_names
from ...calls.modules import shared_with
from ...calls.outputs import Gradients, returned
from ...calls.torch_state import full_precision
from ...check.expected import Expected
from ...formats.implementations import InterpretedKernel, NamedKernel, TableKernel, UserKernel
from ...formats.tables import UserTable
from ...loading.importing import import_file, import_name
from ...model.call import RESULT, Call, Tensor, View
from ...model.layouts import format_shape
from ...model.outcome import NEED_SEVERAL_CALLS, Bias, Cause
from ...model.sweeps import Case
from ...numerics import elements
from ...numerics.allowance import Allowance
from ...numerics.uniqueness import Unique
from ...runs.worker.runner import Runner

_MOST_LISTED = 1200  # elements of a tensor; more are packed
_ON_CPU = ', device="cpu"'
_MOST_ELEMENTS = elements.LARGE
_MOST_CHARACTERS = 2**25
_ALLOCATION_FAULTS = {
    *(Cause.UNWRITTEN_OUTPUT, Cause.UNINITIALISED_READ, Cause.STRAY_WRITE),
    *(Cause.SIDE_STREAM, Cause.EARLY_RETURN),
}


class _Code(str):
    def __repr__(self) -> str:
        return str(self)


class _Origin(NamedTuple):
    """Where a script finds the kernel."""

    folder: str  # to import from; empty for a module that is installed
    module: str
    expression: str  # of `module`
    file: str = ""  # for one that cannot be imported by name


def describe_call(call: Call) -> str:
    def brief(argument: Any) -> Any:
        spec = argument.base if isinstance(argument, View) else argument
        if not isinstance(spec, Tensor):
            return argument
        layout = "" if spec.layout == "contiguous" else f" {spec.layout}"
        return _Code(f"{'a view of ' * (spec is not argument)}{spec.dtype}[{format_shape(spec.shape)}]{layout}")

    args, kwargs, _, incoming = call.parts.replace_leaves(brief)
    spelt = f"({', '.join([*map(repr, args), *(f'{name}={each!r}' for name, each in kwargs.items())])})"
    return spelt + f", backward from {', '.join(incoming.values())}" * bool(incoming)


def write_script(runner: Runner, case: Case, cause: Cause, detail: str, draw: int, bias: Bias | None = None) -> str:
    """`draw` is the one that failed. Raises ValueError if the data is too much for a script."""
    if case.elements > _MOST_ELEMENTS:
        raise ValueError("too large")
    fixture, implementation = runner.fixture(case), runner.implementation
    fixture.set_up()
    by_draw = {each: fixture.expect(each) for each in {0, 1, draw} if each == draw or cause in NEED_SEVERAL_CALLS}
    answers = [by_draw[each] for each in sorted(by_draw)]
    needs_kbench = bool(fixture.judge) or by_draw[draw].standard.has_ties or cause is Cause.DOUBLED_GRADIENT
    inputs = answers[-1].original_inputs
    arguments = _arguments(inputs)
    answers = [each for each in answers if _arguments(each.original_inputs) == arguments]  # a scalar may be drawn too
    written = [name for name in fixture.written if name in answers[0].outputs]
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(
        repr=repr, literal=partial(_literal, device=runner.device), access=partial(_access, inputs)
    )
    template = environment.from_string(Path(__file__).with_name("script.py.jinja").read_text("utf-8"))
    title = f"{implementation.table.op} on {implementation.name}, from the case {case.id}"
    with full_precision(runner.device):
        draws = [_expectations(each, needs_kbench) for each in answers]
    script = template.render(
        comment=[line for text in (title, detail) for line in textwrap.wrap(text, 110)],
        origin=_origin(runner),
        start=str(Path.cwd()),
        device="cuda" if runner.stand_in.is_needed else str(runner.device),
        interpreted=runner.device.type == "cpu" and isinstance(implementation, UserKernel | InterpretedKernel),
        corrected=runner.report.corrected,
        needs_sanitizer=runner.report.needs_kbench,
        has_broken_loops=runner.report.launched and sys.modules["triton"].__version__.startswith("3.6."),
        cause=cause.name,
        watches_allocations=cause in _ALLOCATION_FAULTS,
        repeats=cause in NEED_SEVERAL_CALLS,
        strict=fixture.rules.strict and not case.backward,
        backward=case.backward,
        is_plain=not (inputs.differentiable or inputs.parts.state),
        incoming=list(inputs.parts.incoming),
        table=_table_expression(runner) if needs_kbench else None,
        shared=shared_with(runner.kernel, inputs.call),
        overwritable=_blocks_behind(inputs, fixture.overwritable),
        has_subclass=any(isinstance(x, torch.Tensor) and not is_plain(x) for x in returned(answers[0].result).values()),
        refused=case.raises and type(answers[0].result).__name__,
        arguments=arguments,
        draws=draws,
        bias=bias,
        written=written,
        returns_written=[name for name in written if answers[0].inputs.tensors()[name] is answers[0].result],
        poison=0xFF if draw != 1 else 0x7B,
    )
    if len(script) > _MOST_CHARACTERS:
        raise ValueError("too large")
    return script.rstrip() + "\n"


def _expectations(answer: Expected, needs_kbench: bool) -> dict[str, Any]:
    outputs = []
    for name, expected in () if needs_kbench else answer.outputs.items():
        if isinstance(answer.result, Gradients) and not expected.is_floating_point():
            continue  # an output of the forward
        allowance = answer.standard.widest_allowance(name)
        if expected.is_floating_point() and answer.standard.unique is Unique.IN_VALUE:  # either zero will do
            allowance = Allowance(expected.double(), torch.ones_like(expected).double(), 0, 0, 0, expected.isnan())
        outputs.append((name, expected, allowance))
    return {
        "before": list(_storages(answer.original_inputs).values()),
        "after": list(_storages(answer.inputs, like=answer.original_inputs).values()) if answer.written else None,
        "outputs": outputs,
    }


def _storages(inputs: Inputs, like: Inputs | None = None) -> dict[int, torch.Tensor]:
    """Each block of memory behind the arguments, as a flat tensor."""
    flat: dict[int, torch.Tensor] = {}
    for name, each in inputs.tensors().items():
        whole = each.new_empty(0).set_(each.untyped_storage())
        if like and not like.tensors()[name].untyped_storage().nbytes():  # an `out` that was resized
            whole = whole[:0]
        flat.setdefault(each.untyped_storage()._cdata, whole)
    return flat


def _blocks_behind(inputs: Inputs, names: list[str]) -> list[int]:
    keys = {inputs.tensors()[name].untyped_storage()._cdata for name in names}
    return [index for index, key in enumerate(_storages(inputs)) if key in keys]


class _Arguments(NamedTuple):
    """A call's arguments as Python source, for a reproducing script."""

    statements: list[str]  # that make each tensor from `memory`
    parts: list[str]
    differentiable: dict[str, str]  # each variable that has a gradient, and the name of that


def _arguments(inputs: Inputs) -> _Arguments:
    blocks, statements = _storages(inputs), []
    names: dict[int, _Code] = {}
    for tensor in inputs.tensors().values():
        if id(tensor) not in names:
            key, name = tensor.untyped_storage()._cdata, f"x{len(names)}"
            block = f"memory[{list(blocks).index(key)}]" + f".view({tensor.dtype})" * (
                tensor.dtype != blocks[key].dtype
            )
            made = f"{block}.as_strided({list(tensor.shape)}, {list(tensor.stride())}, {tensor.storage_offset()})"
            made += ".conj()" * tensor.is_conj()
            statements.append(f"{name} = torch._neg_view({made})" if tensor.is_neg() else f"{name} = {made}")
            names[id(tensor)] = _Code(name)

    def spell(argument: Any) -> Any:
        if isinstance(argument, torch.device):
            return _Code(f"torch.device({str(argument)!r})")
        return names.get(id(argument), argument)

    args, *others = inputs.parts.replace_leaves(spell)
    parts = [repr(each) for each in (list(args), *others)]
    compile(", ".join(parts), "the arguments", "eval")  # not every object has a source form
    gradients = gradient_names(inputs)
    return _Arguments(statements, parts, {names[id(inputs.tensors()[name])]: each for name, each in gradients.items()})


def _access(inputs: Inputs, name: str) -> str:
    """The expression for an output, from its name in a message."""
    if name in inputs.slots:
        return inputs.slots[name].expression
    return f"result[{name!r}]" if name in gradient_names(inputs).values() else "result" if name == RESULT else name


def _literal(tensor: torch.Tensor, device: torch.device) -> str:
    flat, shape = tensor.reshape(-1), "" if tensor.dim() == 1 else f", {list(tensor.shape)}"
    if len(flat) > 8 and not flat.is_complex() and elements.is_constant(flat):
        values = f"[{flat[0].item()!r}] * {len(flat)}"
    elif len(flat) <= _MOST_LISTED and not flat.is_complex():
        listed = (flat.view(torch.uint8) if flat.dtype is torch.bool else flat).tolist()
        values = "\n            ".join(textwrap.wrap(repr(listed), 100, break_on_hyphens=False))
    else:
        packed = zlib.compress(elements.bits(flat).cpu().contiguous().numpy().tobytes(), 1)
        values = repr(base64.b64encode(packed).decode())
    return f"tensor({values}, {tensor.dtype}{shape}{_ON_CPU * (tensor.device != device)})"


def _origin(runner: Runner) -> _Origin:
    implementation, table = runner.implementation, runner.implementation.table
    if isinstance(implementation, NamedKernel):
        impl = implementation.entry_point
        if impl.is_file:
            return _in_file(Path(impl.source), f"module.{impl.function}")
        return _Origin(str(Path.cwd()), impl.source, f"module.{impl.function}")
    if isinstance(implementation, TableKernel):
        function, member, wrap = runner.op.impls.get(implementation.name), f"impls[{implementation.name!r}]", "{}"
    else:
        function, member, wrap = runner.op.kernel, "kernel", f"functools.partial({{}}, backend={implementation.name!r})"
    module, name = sys.modules.get(getattr(function, "__module__", "")), getattr(function, "__name__", "")
    if module and getattr(module, name, None) is function and (file := getattr(module, "__file__", None)):
        if module.__name__.startswith("kbench.kernels") or "site-packages" in file:
            return _Origin("", module.__name__, wrap.format(f"module.{name}"))
        return _in_file(Path(file), wrap.format(f"module.{name}"))
    # It has no name but the one in its table.
    assert table.file
    home = import_file(table.file) if isinstance(table, UserTable) else sys.modules[f"kbench.cases.{table.op}"]
    variable = next(name for name, each in vars(home).items() if each is runner.op)
    return _in_file(table.file, wrap.format(f"module.{variable}.{member}"))


def _table_expression(runner: Runner) -> str:
    table = runner.implementation.table
    if isinstance(table, UserTable):
        return f"UserTable({table.op!r}, pathlib.Path({str(table.path.absolute())!r}))"
    return f"{type(table).__name__}({table.op!r})"


def _in_file(file: Path, expression: str) -> _Origin:
    file = Path(os.path.abspath(file))  # noqa: PTH100
    folder, module = import_name(file)
    by_name = "." not in file.stem and module.partition(".")[0] not in {*sys.stdlib_module_names, "torch", "triton"}
    return _Origin(str(folder), module, expression, "" if by_name else str(file))
