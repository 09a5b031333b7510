"""Finds and reads the workloads of a definition: the sizes of each, and where its inputs come from."""

import math
import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ...loading.paths import files_below, once_per_search
from ...model.sweeps import Tolerance
from ..problems import fold_name
from .definitions import Definition, is_definition, read_definition
from .documents import Field, read_json_lines

RANDOM, CUSTOM = "random", "custom"


class Scalar(NamedTuple):
    """An input that a workload gives as a Python number."""

    value: float


class Blob(NamedTuple):
    """An input tensor that a workload loads from a safetensors file."""

    path: str  # as the workload has it
    key: str
    near: Path  # the folder of the workloads

    def find(self) -> Path | None:
        """Returns the safetensors file, or None if it is nowhere to be found.

        The path is tried from each folder above the workloads. Then, as in SOL-ExecBench, it is tried under
        FLASHINFER_TRACE_DIR, with its leading folders dropped one at a time.
        """
        places = [start / self.path for start in (self.near, *self.near.absolute().parents, Path())]
        if (top := os.environ.get("FLASHINFER_TRACE_DIR")) and not self.path.startswith("/"):
            parts = Path(self.path).parts
            places += [Path(top, *parts[first:]) for first in range(len(parts))]
        return next(filter(os.path.isfile, places), None)


Source = str | Scalar | Blob  # where an input comes from; the string is RANDOM or CUSTOM


class Workload(NamedTuple):
    """One line of a .jsonl file: the sizes of a definition's variable axes, and the source of each input."""

    axes: Mapping[str, int]
    inputs: Mapping[str, Source]
    tolerance: Tolerance | None
    is_sol_execbench: bool  # or else FlashInfer's


def workload_files(file: Path, name: str) -> list[Path]:
    """Returns the files of workloads beside a definition, or else those under `workloads` in its trace folder."""
    beside = [file.with_suffix(".jsonl")]
    # These two belong to the folder's definition.json, if it has one.
    if file.name == "definition.json" or not file.with_name("definition.json").exists():
        beside += [file.with_name("workload.jsonl"), file.with_name("workloads.jsonl")]
    if found := [each for each in beside if each.is_file()]:
        return found
    above = (os.path.relpath(each.parent) for each in file.absolute().parents if each.name == "definitions")
    listings = _in_trace_folder(Path(top)) if (top := next(above, None)) else {}
    return [each for stem in dict.fromkeys(map(fold_name, (name, file.stem))) for each in listings.get(stem, ())]


@once_per_search
def _in_trace_folder(top: Path) -> dict[str, list[Path]]:
    """Returns the .jsonl files of workloads in a FlashInfer trace folder, by their case-folded stems."""
    found = defaultdict(list)
    for folder in ("workloads", "traces/workloads"):
        for each in files_below(top / folder, ".jsonl"):
            found[fold_name(each.stem)].append(each)
    return found


def read_workloads(file: Path, definition: Definition) -> list[Workload]:
    """Returns a definition's workloads. SOL-ExecBench's are bare, and FlashInfer's are each wrapped in a trace."""
    found = []
    for listing in workload_files(file, definition.name):
        for line in read_json_lines(listing):
            if _belongs_to(definition.name, line.get("definition", definition.name), listing):
                is_bare = "workload" not in line.of(dict)
                found.append(_workload(line if is_bare else line.get("workload"), definition, listing.parent, is_bare))
    return found


def _belongs_to(name: str, named: Field, listing: Path) -> bool:
    """Whether a line that names a definition is a workload of `name`. A line that no definition takes is an error."""
    if named.of(str) == name:
        return True
    sharing = _definitions_sharing(listing)
    if fold_name(named.value) == fold_name(name):
        return named.value not in sharing
    if fold_name(named.value) not in map(fold_name, sharing):
        named.fail(f"names {named.value[:80]!r}, but the file holds the workloads of {name}")
    return False


@once_per_search
def _definitions_sharing(listing: Path) -> set[str]:
    """Returns the names of the definitions that lie beside a .jsonl file and take their workloads from it."""
    beside = {each: read_definition(each).name for each in listing.parent.glob("*.json") if is_definition(each)}
    return {name for each, name in beside.items() if listing in workload_files(each, name)}


def _workload(whole: Field, definition: Definition, folder: Path, is_sol_execbench: bool) -> Workload:
    axes = {name: whole.required("axes").required(name).size() for name in definition.variables}
    definition.sizes(axes)  # so that a fault in an expression shows now
    inputs = {}
    for name, operand in definition.inputs.items():
        given = whole.required("inputs").get(name, {"type": RANDOM})
        inputs[name] = source = _source(given, folder)
        if source == CUSTOM and not definition.input_function:
            given.fail("is custom, and the definition has no custom_inputs_entrypoint")
        if operand.shape and isinstance(source, Scalar):
            given.fail("is a scalar, and the definition gives it a shape")
    stated = whole.get("tolerance", {} if is_sol_execbench else None)
    return Workload(axes, inputs, None if stated.value is None else _tolerance(stated), is_sol_execbench)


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
    """Reads a workload's `tolerance`, with SOL-ExecBench's defaults for the fields that it leaves out."""
    defaults = {"max_atol": 1e-2, "max_rtol": 1e-2, "required_matched_ratio": 0.99, "max_error_cap": math.inf}
    atol, rtol, share, cap = (stated.get(name, default).of(float) for name, default in defaults.items())
    return Tolerance(atol, rtol, share, cap, stated.get("allow_negative_inf", False).of(bool))
