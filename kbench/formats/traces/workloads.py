"""The workloads of a definition: the sizes of each, and where its inputs come from."""

import math
import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ...loading.paths import files_below, once_per_search
from ...model.sweeps import Tolerance
from .definitions import Definition, is_definition, loosely, read_definition
from .documents import Field, read_json_lines

RANDOM, CUSTOM = "random", "custom"


class Scalar(NamedTuple):
    value: float


class Blob(NamedTuple):
    path: str  # as the workload has it
    key: str
    near: Path  # the folder of the workloads

    def find(self) -> Path | None:
        """Looks for the path from each folder above the workloads, and then as SOL-ExecBench does.

        That tries FLASHINFER_TRACE_DIR, dropping the path's leading folders one at a time.
        """
        places = [start / self.path for start in (self.near, *self.near.absolute().parents, Path())]
        if (top := os.environ.get("FLASHINFER_TRACE_DIR")) and not self.path.startswith("/"):
            parts = Path(self.path).parts
            places += [Path(top, *parts[first:]) for first in range(len(parts))]
        return next(filter(os.path.isfile, places), None)


Source = str | Scalar | Blob


class Workload(NamedTuple):
    axes: Mapping[str, int]
    inputs: Mapping[str, Source]
    tolerance: Tolerance | None
    is_sol_execbench: bool  # or else FlashInfer's


def workload_files(file: Path, name: str) -> list[Path]:
    """Returns the files of workloads beside a definition, or else those under `workloads` in its trace folder."""
    beside = [file.with_suffix(".jsonl")]
    beside += [file.with_name(each) for each in ("workload.jsonl", "workloads.jsonl") if _is_alone(file)]
    if found := [each for each in beside if each.is_file()]:
        return found
    above = (os.path.relpath(each.parent) for each in file.absolute().parents if each.name == "definitions")
    listings = _in_trace_folder(Path(top)) if (top := next(above, None)) else {}
    return [each for stem in dict.fromkeys(map(loosely, (name, file.stem))) for each in listings.get(stem, ())]


def _is_alone(file: Path) -> bool:
    return file.name == "definition.json" or not file.with_name("definition.json").exists()


@once_per_search
def _in_trace_folder(top: Path) -> dict[str, list[Path]]:
    """Returns the files of workloads by their stems."""
    found = defaultdict(list)
    for folder in ("workloads", "traces/workloads"):
        for each in files_below(top / folder, ".jsonl"):
            found[loosely(each.stem)].append(each)
    return found


def read_workloads(file: Path, definition: Definition) -> list[Workload]:
    """Reads bare workloads, as SOL-ExecBench has them, and FlashInfer's, which are each wrapped in a trace."""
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
    if loosely(named.value) == loosely(name):
        return named.value not in sharing
    if loosely(named.value) not in map(loosely, sharing):
        named.fail(f"names {named.value[:80]!r}, but the file holds the workloads of {name}")
    return False


@once_per_search
def _definitions_sharing(listing: Path) -> set[str]:
    """Returns the names of the definitions beside a file of workloads that read it."""
    beside = {each: read_definition(each).name for each in listing.parent.glob("*.json") if is_definition(each)}
    return {name for each, name in beside.items() if listing in workload_files(each, name)}


def _workload(whole: Field, definition: Definition, folder: Path, is_sol_execbench: bool) -> Workload:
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
    defaults = {"max_atol": 1e-2, "max_rtol": 1e-2, "required_matched_ratio": 0.99, "max_error_cap": math.inf}
    atol, rtol, share, cap = (stated.get(name, default).of(float) for name, default in defaults.items())
    return Tolerance(atol, rtol, share, cap, stated.get("allow_negative_inf", False).of(bool))
