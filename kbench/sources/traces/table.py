"""A definition and its workloads as an `Op`, and the functions that are called for it."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from ...model import dtypes
from ...model.op import Op, PerCase
from ...model.outcome import Cause
from ...model.stops import Skipped
from ...model.sweeps import Case, Sweep
from ..problems import problem_sweep
from .building import import_reference
from .definitions import Definition, read_definition
from .inputs import make_call, require_blobs
from .workloads import Scalar, Workload, read_workloads


@cache
def make_op(path: Path) -> Op:
    """A workload is known by its axes. Those that repeat an earlier one's are numbered."""
    definition, sweeps, by_call = read_definition(path), [], {}
    seen: Counter[object] = Counter()
    for workload in read_workloads(path, definition):
        seen[axes := tuple(workload.axes.values())] += 1
        sweeps.append(_sweep("workload" + f"-{seen[axes]}" * (seen[axes] > 1), definition, workload))
        by_call[sweeps[-1].call] = workload

    def make_reference(case: Case, device: torch.device, seed: int) -> Callable[..., Any]:
        if dtype := definition.unsupported_dtype:
            raise Skipped(Cause.UNSUPPORTED, f"kbench has no dtype {dtype}")
        require_blobs(definition, by_call[case.sweep.call], case.point)
        return partial(_as_declared, definition, import_reference(definition.reference).run)

    return Op(PerCase(make_reference), sweeps=sweeps)


def _sweep(name: str, definition: Definition, workload: Workload) -> Sweep:
    floats = (x.dtype for x in definition.inputs.values() if x.shape and x.dtype in (*dtypes.FLOATS, *dtypes.FP8))
    return problem_sweep(
        name,
        partial(make_call, definition, workload),
        {axis: [size] for axis, size in workload.axes.items()},
        "smoke",
        filed_under=next(floats, ""),
        defaults={name: each.value for name, each in workload.inputs.items() if isinstance(each, Scalar)},
        tolerance=workload.tolerance,
    )


def as_kernel(definition: Definition, function: Callable[..., Any], passes_outputs: bool) -> Callable[..., Any]:
    """It returns its outputs, whichever way `function` gives them."""

    def with_outputs(case: Case, device: torch.device, seed: int) -> Callable[..., Any]:
        sizes = definition.sizes(case.point)
        forms = [(each.sized(sizes), dtypes.to_torch(each.dtype)) for each in definition.outputs.values()]

        def call(*args: Any) -> Any:
            outputs = [torch.empty(shape, dtype=dtype, device=device) for shape, dtype in forms]
            function(*args, *outputs)
            return _in_order(definition, outputs)

        return call

    return PerCase(with_outputs) if passes_outputs else lambda *args: _in_order(definition, function(*args))


def _in_order(definition: Definition, result: Any) -> Any:
    """One output by itself, and several in a tuple."""
    if isinstance(result, Mapping) and result.keys() == definition.outputs.keys():
        result = [result[name] for name in definition.outputs]
    return (result[0] if len(result) == 1 else tuple(result)) if isinstance(result, list | tuple) else result


def _as_declared(definition: Definition, run: Callable[..., Any], *args: Any) -> Any:
    """A solution is held to the dtypes that are declared, even if the reference returns wider ones."""
    result = _in_order(definition, run(*args))
    outputs = result if isinstance(result, tuple) else (result,)
    if len(outputs) != len(definition.outputs):
        raise ValueError(f"it returns {len(outputs)} outputs, and the definition has {len(definition.outputs)}")
    pairs = zip(outputs, definition.outputs.values(), strict=True)
    return _in_order(definition, [x.to(dtypes.to_torch(each.dtype)) if torch.is_tensor(x) else x for x, each in pairs])
