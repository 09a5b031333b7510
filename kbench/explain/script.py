"""Writes a failing call as a Python script, which makes the inputs and passes them to `assert_matches`."""

import base64
import keyword
import os
import re
import sys
import textwrap
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from .. import emulate
from .._compat.tensors import storage_id
from ..calls.dispatch import tensors_in
from ..calls.fp4 import PACKED
from ..calls.inputs import Inputs
from ..formats.implementations import InterpretedKernel, NamedKernel, TableKernel
from ..formats.tables import BuiltInTable, OpInfoTable
from ..loading.importing import import_file, import_name
from ..model.call import Call, Tensor, View
from ..model.layouts import format_shape
from ..model.sweeps import Case
from ..numerics import elements
from ..runner import Runner

_MAX_LISTED_ELEMENTS = 1200  # about two screens of numbers; a larger tensor is written as compressed bytes
_MAX_CHARACTERS = 2**25  # of a script; an editor would not open a longer one

# A script gets each import whose word it uses.
_IMPORTS = {
    "base64": "import base64",
    "functools": "import functools",
    "runpy": "import runpy",
    "sys": "import sys",
    "zlib": "import zlib",
    "inf": "from math import inf",
    "nan": "from math import nan",
    "torch": "\nimport torch",
    "negative_view": "from kbench._compat.tensors import negative_view",
    "install_with_card": "from kbench.emulate.sanitize import install_with_card",
    "CpuTensors": "from kbench.emulate.fake_gpu.tensors import CpuTensors",
    "OpInfoTable": "from kbench.formats.tables import OpInfoTable",
    "assert_matches": "from kbench.testing import assert_matches",
}


class _Code(str):
    """Source text, which `repr` leaves unquoted."""

    def __repr__(self) -> str:
        return str(self)


def describe_call(call: Call) -> str:
    """Returns a call in short, such as "(fp32[2x2] transposed, alpha=3)"."""

    def brief(argument: Any) -> Any:
        spec = argument.base if isinstance(argument, View) else argument
        if not isinstance(spec, Tensor):
            return argument
        layout = "" if spec.layout == "contiguous" else f" {spec.layout}"
        words = f"{spec.dtype}[{format_shape(spec.shape)}]{layout}"
        return _Code(words if spec is argument else f"a view of {words}")

    args, kwargs, _, incoming = call.parts.replace_leaves(brief)
    spelt = f"({', '.join([*map(repr, args), *(f'{name}={each!r}' for name, each in kwargs.items())])})"
    return f"{spelt}, backward from {', '.join(incoming.values())}" if incoming else spelt


def write_script(runner: Runner, case: Case, detail: str, draw: int) -> str:
    """Returns the script for the values of one draw. It raises if they are too many, or an argument has no source."""
    if case.elements > elements.LARGE:
        raise ValueError("too large")
    title = f"{runner.implementation.table.op} on {runner.implementation.name}, from the case {case.id}"
    comment = [f"# {line}" for text in (title, detail) for line in textwrap.wrap(text, 110)]
    sections = _functions(runner), _arguments(runner.fixture(case).values(draw)), _check(runner)
    body = "\n\n".join(map("\n".join, sections))
    if len(body) > _MAX_CHARACTERS:
        raise ValueError("too large")
    compile(body, "<script>", "exec")
    imports = [line for word, line in _IMPORTS.items() if re.search(rf"\b{word}\b", body)]
    heading = "# Written by kbench. It ends with an error until the kernel is right."
    return "\n".join([heading, "#", *comment, "", *imports, "", body, ""])


def _functions(runner: Runner) -> Iterator[str]:
    """Yields the lines that define `op`, which is the table's `Op`, and `kernel`."""
    implementation, table = runner.implementation, runner.implementation.table
    if runner.device.type == "cpu" and (emulate.has_user_kernels() or isinstance(implementation, InterpretedKernel)):
        yield "install_with_card()  # interprets Triton kernels on the CPU, and checks their accesses"
    folders = [str(Path.cwd())]
    if isinstance(table, OpInfoTable):
        lines = [f"op = OpInfoTable({table.op!r}).load()"]
    elif isinstance(table, BuiltInTable):
        lines = [f"from kbench.cases.{table.op} import OP as op"]
    else:
        assert table.file
        variable = next(name for name, each in vars(import_file(table.file)).items() if each is table.load())
        lines = [_import_from_file(table.file, variable, "op", folders)]
    if isinstance(implementation, NamedKernel):
        impl = implementation.entry_point
        name, _, attribute = impl.function.partition(".")
        from_module = f"from {impl.source} import {name} as kernel"
        lines.append(_import_from_file(Path(impl.source), name, "kernel", folders) if impl.is_file else from_module)
        if attribute:
            lines.append(f"kernel = kernel.{attribute}")
    elif isinstance(implementation, TableKernel):
        lines.append(f"kernel = op.impls[{implementation.name!r}]")
    else:
        lines.append(f"kernel = functools.partial(op.kernel, backend={implementation.name!r})")
    yield f"sys.path[:0] = {list(dict.fromkeys(folders))!r}"
    yield from lines


def _import_from_file(file: Path, name: str, alias: str, folders: list[str]) -> str:
    """Returns the statement that binds `alias` to a file's variable, and adds the folder that it needs to `folders`."""
    file = Path(os.path.abspath(file))  # noqa: PTH100 - a link keeps its neighbours
    folder, module = import_name(file)
    folders.insert(0, str(folder))
    parts = module.split(".")
    is_taken = parts[0] in {*sys.stdlib_module_names, "torch", "triton"}
    if is_taken or "." in file.stem or not all(x.isidentifier() and not keyword.iskeyword(x) for x in parts):
        return f"{alias} = runpy.run_path({str(file)!r})[{name!r}]"
    return f"from {module} import {name} as {alias}"


def _arguments(inputs: Inputs) -> Iterator[str]:
    """Yields the lines that define `args` and `kwargs`, with the inputs' values, strides and shared memory."""
    tensors = {id(each): each for each in tensors_in((inputs.args, inputs.kwargs))}
    trained = {id(inputs.tensors()[name]) for name in inputs.differentiable}
    users = Counter(map(storage_id, tensors.values()))
    blocks: dict[int, tuple[str, torch.dtype]] = {}  # the variable that holds each storage, and its dtype
    names: dict[int, _Code] = {}
    for number, tensor in enumerate(tensors.values()):
        storage = storage_id(tensor)
        is_whole = tensor.nbytes == tensor.untyped_storage().nbytes() and users[storage] == 1
        if is_whole and tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg()):
            made = _literal(tensor)
        else:
            if storage not in blocks:
                blocks[storage] = f"memory{len(blocks)}", tensor.dtype
                yield f"{blocks[storage][0]} = {_literal(tensor.new_empty(0).set_(tensor.untyped_storage()))}"
            made = _view(*blocks[storage], tensor)
        names[id(tensor)] = _Code(f"x{number}")
        yield f"x{number} = {made}.requires_grad_()" if id(tensor) in trained else f"x{number} = {made}"

    def spell(argument: Any) -> Any:
        if isinstance(argument, torch.device):
            return _Code(f"torch.device({str(argument)!r})")
        return names.get(id(argument), argument)

    args, kwargs, *_ = inputs.parts.replace_leaves(spell)
    yield f"args, kwargs = {list(args)!r}, {kwargs!r}"


def _view(memory: str, dtype: torch.dtype, tensor: torch.Tensor) -> str:
    memory = memory if dtype is tensor.dtype else f"{memory}.view({tensor.dtype})"
    view = f"{memory}.as_strided({list(tensor.shape)}, {list(tensor.stride())}, {tensor.storage_offset()})"
    view = f"{view}.conj()" if tensor.is_conj() else view
    return f"negative_view({view})" if tensor.is_neg() else view


def _literal(tensor: torch.Tensor) -> str:
    """Returns an expression for a contiguous tensor. fp4 is given as bytes, and so is a bool, which may be over 1."""
    stored = tensor.view(torch.uint8) if tensor.dtype in (torch.bool, PACKED) else tensor
    flat, shape = stored.reshape(-1), list(tensor.shape)
    if not len(flat):
        made = f"torch.empty({shape}, dtype={stored.dtype})"
    elif len(flat) > 8 and not flat.is_complex() and elements.is_constant(flat):
        made = f"torch.full({shape}, {flat[0].item()!r}, dtype={stored.dtype})"
    elif len(flat) <= _MAX_LISTED_ELEMENTS and not flat.is_complex():
        listed = "\n    ".join(textwrap.wrap(repr(stored.tolist()), 100, break_on_hyphens=False))
        made = f"torch.tensor({listed}, dtype={stored.dtype})"
    else:
        packed = base64.b64encode(zlib.compress(flat.view(torch.uint8).cpu().numpy().tobytes(), 1)).decode()
        data = f"bytearray(zlib.decompress(base64.b64decode({packed!r})))"
        made = f"torch.frombuffer({data}, dtype={stored.dtype}).reshape({shape})"
    made = made if stored is tensor else f"{made}.view({tensor.dtype})"
    return made if tensor.is_cpu else f"{made}.to({str(tensor.device)!r})"


def _check(runner: Runner) -> Iterator[str]:
    """Yields the lines that call `assert_matches`, with those options of the table and the run that are set."""
    options = {name: f"op.{name}" for name in ("precision", "may_overwrite", "judge") if getattr(runner.op, name)}
    if runner.settings.precision:
        options["precision"] = repr(runner.settings.precision)
    keywords = "".join(f", {name}={value}" for name, value in options.items())
    call = f"assert_matches(kernel, op.reference, args, kwargs{keywords})"
    if runner.stand_in.is_needed:
        yield "with CpuTensors():  # they say that they are on a GPU, as the kernel's wrapper demands"
        call = f"    {call}"
    yield call
    yield 'print("The kernel is right on this case.")'
