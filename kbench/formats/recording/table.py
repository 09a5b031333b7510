"""Writes recorded calls as the source of a table, with a checksum that shows whether the file was edited since."""

import hashlib
import re
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...model.layouts import format_shape
from ...model.text import count
from .calls import TENSOR_MARK, CallForm, CallStats, ReferenceSetup
from .names import TORCH_NAMESPACES, Name
from .targets import Target
from .tensors import tensor_source
from .values import HELPERS, values_for

_MAX_LINE_CHARACTERS = 120  # as in kbench's own tables
_MAX_SHAPES_IN_ID = 3  # enough for q, k and v, or for an input, a weight and a bias
_CHECKSUM_PREFIX = b"# kbench.record replaces this file only while it has the checksum "
_SPEC_NAMES = ("Call", "Op", "Tensor", "between", "mask", "offsets", "sweep")
_RESERVED_NAMES = {*_SPEC_NAMES, *HELPERS, "torch", "float", "complex", "slice", "range", "module", "args", "kwargs"}


def table_source(
    target: Target, calls: Mapping[CallForm, CallStats], omissions: Sequence[str]
) -> tuple[str, list[str]]:
    """Returns the source of a table for these calls, and a list of what the user must still fill in.

    `omissions` say which calls were left out, and become comments.
    """
    writer = _TableWriter(target)
    groups: dict[ReferenceSetup, dict[CallForm, CallStats]] = {}
    for form, seen in calls.items():
        groups.setdefault(form.reference, {})[form] = seen
    ops = []
    for number, (reference, group) in enumerate(groups.items(), 1):
        ops.append(writer.op("" if number == 1 else f"_{number}", reference, group))
    used_names = writer.used_names
    imports = sorted(writer.imports - {"import torch"}, key=lambda line: (line.startswith("from"), line))
    title = target.title.replace("\\", "").replace('"', "")
    head = [
        f'"""The calls of {title} that kbench recorded, the most frequent first."""\n',
        *[f"# {each}." for each in omissions],
        *[f"# TODO: {each}." for each in writer.todos],
    ]
    if omissions or writer.todos:
        head.append("")
    helpers = [source.strip() for name, source in HELPERS.items() if name in used_names]
    if any("torch." in each for each in [*ops, *helpers]):
        head.append("import torch")
    head += imports
    spec = f"from kbench.spec import {', '.join(each for each in _SPEC_NAMES if each in used_names)}"
    parts = ["\n".join(head).rstrip() + f"\n\n{spec}", *helpers, *ops]
    return "\n\n\n".join(parts) + "\n", writer.todos


def with_checksum(source: str) -> str:
    """Returns a table's source with its checksum appended as a last line."""
    return source + _checksum_lines(source.encode()).decode()


def is_unedited(file: Path) -> bool:
    """Whether a file is a recorded table whose last line still has the checksum of the rest."""
    content = file.read_bytes().replace(b"\r\n", b"\n")  # as git may check it out
    source = content.rpartition(b"\n" + _CHECKSUM_PREFIX)[0]
    return content == source + _checksum_lines(source)


def _checksum_lines(source: bytes) -> bytes:
    return b"\n" + _CHECKSUM_PREFIX + hashlib.sha256(source).hexdigest()[:16].encode() + b".\n"


def _wrapped(line: str) -> str:
    """Wraps a long line of source whose spaces lie inside brackets. A line with a string literal is left whole."""
    return (
        line
        if "'" in line
        else textwrap.fill(line, _MAX_LINE_CHARACTERS, subsequent_indent=" " * 12, break_long_words=False)
    )


class _TableWriter:
    """Writes the `Op`s of a recorded table, and collects the imports, helpers and TODOs that they need."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.imports: set[str] = set()
        self.used_names = {"Call", "Op", "sweep"}  # the functions that the table calls
        self.todos: list[str] = []
        self.ids: Counter[str] = Counter()

    def op(self, suffix: str, reference: ReferenceSetup, calls: Mapping[CallForm, CallStats]) -> str:
        """Returns the source of the variable `OP{suffix}`, preceded by that of its reference if one must be defined."""
        function = f"reference{suffix}"
        definition, expression = self._reference(function, reference)
        sweeps = "".join(self._sweep(form, seen) for form, seen in calls.items())
        return f"{definition}OP{suffix} = Op(\n    reference={expression},\n    sweeps=[\n{sweeps}    ],\n)"

    def _reference(self, function: str, reference: ReferenceSetup) -> tuple[str, str]:
        """Returns the source that defines a reference, which may be empty, and the expression that names it."""
        name = reference.module or self.target.name
        if not (name and name.module):
            missing = name.path if name else self.target.title
            self.todos.append(f"{missing} has no importable name, so fill in {function}")
            body = [f"raise NotImplementedError({f'fill in this reference: call {missing} here'!r})"]
        elif reference.module:
            # Its constructor's arguments are not known, and the method needs no more than these.
            attributes = ", ".join(f"{each}={each}" for each in reference.attributes)
            body = [f"module = object.__new__({self._imported(name, reference.attributes)})"]
            if attributes:
                body += [f"module.__dict__.update({attributes})"]
            body += [f"return module.{self.target.watched.__name__}(*args, **kwargs)"]
        elif reference.autocast:
            body = [f"return {self._imported(name)}(*args, **kwargs)"]
        else:
            return "", self._imported(name)
        if reference.autocast:
            body = [f"with torch.autocast({reference.autocast}):", *(f"    {line}" for line in body)]
        parameters = ", ".join(["*args", *reference.attributes, "**kwargs"])
        lines = [f"def {function}({parameters}):", *(f"    {line}" for line in body)]
        return "\n".join(map(_wrapped, lines)) + "\n\n\n", function

    def _imported(self, name: Name, taken: Sequence[str] = ()) -> str:
        """Adds an import for a name, and returns the expression for it, which is qualified if it would clash."""
        first = name.path.partition(".")[0]
        if name.module == "torch" and first == "ops" and (library := name.path.split(".")[1]) != "aten":
            self.todos.append(f"import the module that registers torch.ops.{library}, which the table cannot know")
        if (
            name.module.partition(".")[0] == "torch"
            or first in {*_RESERVED_NAMES, *taken}
            or first.startswith("reference")
        ):
            self._import_module(name.module)
            return str(name)
        self.imports.add(f"from {name.module} import {first}")
        return name.path

    def _import_module(self, module: str) -> None:
        self.imports.add("import torch" if module in TORCH_NAMESPACES else f"import {module}")

    def _sweep(self, form: CallForm, seen: CallStats) -> str:
        """Returns the source of a sweep whose one case is a call of this form."""
        for each in form.imports:
            self._import_module(each)
        name, arguments = self._id(form), self._arguments(form, seen)
        lines = [f'sweep("{name}", call=lambda: Call({", ".join(arguments)})),']
        if len(lines[0]) > _MAX_LINE_CHARACTERS - 8:
            lines = [f'sweep("{name}", call=lambda: Call(', *(f"    {each}," for each in arguments), ")),"]
        return "".join(f"        {line}\n" for line in [f"# {count(seen.count, 'call')}", *lines])

    def _id(self, form: CallForm) -> str:
        """Returns a unique case id, from a call's first shapes and the dtype of its first tensor."""
        parts = ["_".join(format_shape(each.shape) for each in form.tensors[:_MAX_SHAPES_IN_ID]) or "scalars"]
        parts += [each.dtype for each in form.tensors[:1]]
        if any(each.requires_grad for each in form.tensors):
            parts.append("grad")
        name = "/".join(parts)
        self.ids[name] += 1
        return name if self.ids[name] == 1 else f"{name}/{self.ids[name]}"

    def _arguments(self, form: CallForm, seen: CallStats) -> list[str]:
        """Returns the source of each argument, with a `Tensor(...)` in place of each tensor's placeholder."""
        pattern = re.compile(f"{TENSOR_MARK}([0-9]+){TENSOR_MARK}")
        uses = Counter(map(int, pattern.findall(" ".join(form.arguments))))
        named = set[int]()

        def tensor(match: re.Match[str]) -> str:
            number = int(match[1])
            if number in named:
                return f"x{number}"
            values = values_for(form.tensors[number], seen.contents[number], form.sizes)
            self.used_names |= {"Tensor", *re.findall(r"(\w+)\(", f"{values.kind} {values.arrange}")}
            source = tensor_source(form.tensors[number], values.keywords, values.has_rows)
            named.add(number)
            return f"(x{number} := {source})" if uses[number] > 1 else source

        return [pattern.sub(tensor, each) for each in form.arguments]
