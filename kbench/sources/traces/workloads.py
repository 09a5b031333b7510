"""The workloads of a definition: the sizes of each, and where its inputs come from."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ...model.sweeps import Tolerance
from ..paths import files_below
from .definitions import Definition
from .documents import Field, read_json_lines

RANDOM, CUSTOM = "random", "custom"


class Scalar(NamedTuple):
    value: float


class Blob(NamedTuple):
    path: str  # as the workload has it
    key: str
    near: Path  # the folder of the workloads

    def find(self) -> Path | None:
        """The path starts at the top of a data set, wherever above its workloads that is."""
        starts = (self.near, *self.near.absolute().parents, Path())
        return next(filter(os.path.isfile, (start / self.path for start in starts)), None)


Source = str | Scalar | Blob


class Workload(NamedTuple):
    axes: Mapping[str, int]
    inputs: Mapping[str, Source]
    tolerance: Tolerance | None


def workload_files(file: Path, name: str) -> list[Path]:
    """Those beside a definition, or else under `workloads` in its trace folder."""
    beside = [file.with_suffix(".jsonl")]
    beside += [file.with_name(each) for each in ("workload.jsonl", "workloads.jsonl") if _is_alone(file)]
    if found := [each for each in beside if each.is_file()]:
        return found
    above = (os.path.relpath(each.parent) for each in file.absolute().parents if each.name == "definitions")
    top = next(above, None)
    return [each for each in (_in_trace_folder(Path(top)) if top else ()) if each.stem in (name, file.stem)]


def _is_alone(file: Path) -> bool:
    return file.name == "definition.json" or not file.with_name("definition.json").exists()


def _in_trace_folder(top: Path) -> list[Path]:
    return [each for folder in ("workloads", "traces/workloads") for each in files_below(top / folder, ".jsonl")]


def read_workloads(file: Path, definition: Definition) -> list[Workload]:
    """FlashInfer wraps each in a trace, which names its definition."""
    found = []
    for listing in workload_files(file, definition.name):
        for line in read_json_lines(listing):
            if line.get("definition", definition.name).of(str) == definition.name:
                whole = line.get("workload") if "workload" in line.of(dict) else line
                found.append(_workload(whole, definition, listing.parent))
    return found


def _workload(whole: Field, definition: Definition, folder: Path) -> Workload:
    axes = {name: whole.required("axes").required(name).size() for name in definition.variables}
    definition.sizes(axes)  # so that a fault in an expression shows now
    inputs = {}
    for name, operand in definition.inputs.items():
        given = whole.required("inputs").get(name, {"type": RANDOM})
        inputs[name] = source = _source(given, folder)
        if source == CUSTOM and not definition.makes_inputs:
            given.fail("is custom, and the definition has no custom_inputs_entrypoint")
        if operand.shape and isinstance(source, Scalar):
            given.fail("is a scalar, and the definition gives it a shape")
    stated = whole.get("tolerance")
    return Workload(axes, inputs, None if stated.value is None else _tolerance(stated))


def _source(given: Field, folder: Path) -> Source:
    match kind := given.required("type").of(str):
        case "random" | "custom":
            return kind
        case "scalar":
            value = given.required("value")
            return Scalar(value.value if isinstance(value.value, bool) else value.of(float))
        case "safetensors":
            return Blob(given.required("path").of(str), given.required("tensor_key").of(str), folder)
    given.get("type").fail(f"must be random, scalar, safetensors or custom, not {kind[:40]!r}")


def _tolerance(stated: Field) -> Tolerance:
    defaults = {"max_atol": 1e-2, "max_rtol": 1e-2, "required_matched_ratio": 0.99, "max_error_cap": math.inf}
    atol, rtol, share, cap = (stated.get(name, default).of(float) for name, default in defaults.items())
    return Tolerance(atol, rtol, share, cap, stated.get("allow_negative_inf", False).of(bool))
