"""Writes recorded calls as the source of a table."""

import re
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence

from ...model.layouts import format_shape
from .calls import TENSOR, CallForm, Reference, Seen
from .names import TORCH_NAMESPACES, Name
from .targets import Target
from .tensors import tensor_source
from .values import HELPERS, values_for

_WIDTH = 120
_SHAPES_IN_AN_ID = 3
_SPEC_WORDS = ("Call", "Op", "Tensor", "between", "mask", "offsets", "sweep")
_TAKEN = {*_SPEC_WORDS, *HELPERS, "torch", "float", "complex", "slice", "range", "module", "args", "kwargs"}


def table_source(target: Target, calls: Mapping[CallForm, Seen], lacks: Sequence[str]) -> tuple[str, list[str]]:
    """Also returns what the user has to fill in."""
    writer = _Writer(target)
    groups: dict[Reference, dict[CallForm, Seen]] = {}
    for form, seen in calls.items():
        groups.setdefault(form.reference, {})[form] = seen
    ops = [writer.op(f"_{number}" * (number > 1), *each) for number, each in enumerate(groups.items(), 1)]
    words = writer.words
    imports = sorted(writer.imports - {"import torch"}, key=lambda line: (line.startswith("from"), line))
    title = target.title.replace("\\", "").replace('"', "")
    head = [
        f'"""The calls of {title} that kbench recorded, the most frequent first."""\n',
        *[f"# {each}." for each in lacks],
        *[f"# TODO: {each}." for each in writer.blanks],
        *[""] * bool(lacks or writer.blanks),
        *["import torch"] * any("torch." in each for each in [*ops, *(HELPERS[x] for x in words & HELPERS.keys())]),
        *imports,
    ]
    spec = f"from kbench.spec import {', '.join(each for each in _SPEC_WORDS if each in words)}"
    helpers = [source.strip() for name, source in HELPERS.items() if name in words]
    parts = ["\n".join(head).rstrip() + f"\n\n{spec}", *helpers, *ops]
    return "\n\n\n".join(parts) + "\n", writer.blanks


def _wrapped(line: str) -> str:
    """For a long list in brackets. A line with a string in it stays whole."""
    return line if "'" in line else textwrap.fill(line, _WIDTH, subsequent_indent=" " * 12, break_long_words=False)


class _Writer:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.imports: set[str] = set()
        self.words = {"Call", "Op", "sweep"}  # the functions that the table calls
        self.blanks: list[str] = []
        self.ids: Counter[str] = Counter()

    def op(self, suffix: str, reference: Reference, calls: Mapping[CallForm, Seen]) -> str:
        function = f"reference{suffix}"
        definition, expression = self._reference(function, reference)
        sweeps = "".join(self._sweep(form, seen) for form, seen in calls.items())
        return f"{definition}OP{suffix} = Op(\n    reference={expression},\n    sweeps=[\n{sweeps}    ],\n)"

    def _reference(self, function: str, reference: Reference) -> tuple[str, str]:
        """A definition, if the reference needs one, and the expression for it."""
        name = reference.module or self.target.name
        if not (name and name.module):
            missing = name.path if name else self.target.title
            self.blanks.append(f"{missing} has no importable name, so fill in {function}")
            body = [f"raise NotImplementedError({f'fill in this reference: call {missing} here'!r})"]
        elif reference.module:
            # Its constructor's arguments are not known, and the method needs no more than these.
            attributes = ", ".join(f"{each}={each}" for each in reference.attributes)
            body = [f"module = object.__new__({self._imported(name, reference.attributes)})"]
            body += [f"module.__dict__.update({attributes})"] * bool(attributes)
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
        first = name.path.partition(".")[0]
        if name.module == "torch" and first == "ops" and (library := name.path.split(".")[1]) != "aten":
            self.blanks.append(f"import the module that registers torch.ops.{library}, which the table cannot know")
        if name.module.partition(".")[0] == "torch" or first in {*_TAKEN, *taken} or first.startswith("reference"):
            self._import_module(name.module)
            return str(name)
        self.imports.add(f"from {name.module} import {first}")
        return name.path

    def _import_module(self, module: str) -> None:
        self.imports.add("import torch" if module in TORCH_NAMESPACES else f"import {module}")

    def _sweep(self, form: CallForm, seen: Seen) -> str:
        for each in form.imports:
            self._import_module(each)
        name, arguments = self._id(form), self._arguments(form, seen)
        lines = [f'sweep("{name}", call=lambda: Call({", ".join(arguments)})),']
        if len(lines[0]) > _WIDTH - 8:
            lines = [f'sweep("{name}", call=lambda: Call(', *(f"    {each}," for each in arguments), ")),"]
        count = f"# {seen.count:,} call{'s' * (seen.count > 1)}"
        return "".join(f"        {line}\n" for line in [count, *lines])

    def _id(self, form: CallForm) -> str:
        """Its dtype is the one that `--dtype` matches."""
        parts = ["_".join(format_shape(each.shape) for each in form.tensors[:_SHAPES_IN_AN_ID]) or "scalars"]
        parts += [each.dtype for each in form.tensors[:1]]
        parts += ["grad"] * any(each.requires_grad for each in form.tensors)
        self.ids[name := "/".join(parts)] += 1
        return name + f"/{self.ids[name]}" * (self.ids[name] > 1)

    def _arguments(self, form: CallForm, seen: Seen) -> list[str]:
        pattern = re.compile(f"{TENSOR}([0-9]+){TENSOR}")
        uses = Counter(map(int, pattern.findall(" ".join(form.arguments))))
        named = set[int]()

        def tensor(match: re.Match[str]) -> str:
            number = int(match[1])
            if number in named:
                return f"x{number}"
            values = values_for(form.tensors[number], seen.contents[number], form.sizes)
            self.words |= {"Tensor", *re.findall(r"(\w+)\(", f"{values.kind} {values.arrange}")}
            source = tensor_source(form.tensors[number], values.keywords, values.has_rows)
            named.add(number)
            return f"(x{number} := {source})" if uses[number] > 1 else source

        return [pattern.sub(tensor, each) for each in form.arguments]
