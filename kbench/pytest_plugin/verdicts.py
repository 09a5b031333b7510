"""Judges the kernel's side of each of a test's comparisons against the reference that was recovered for it."""

from collections.abc import Iterator, Mapping, Sequence

import torch

from .._compat.overrides import without_function_modes
from ..calls.memory import TooLarge, skip_if_out_of_memory
from ..calls.torch_state import full_precision
from ..check.expected import Mismatch
from ..graph.tape import Tape
from ..model import dtypes
from ..model.call import RESULT
from ..model.layouts import format_shape
from ..numerics import Effort, Leniency
from ..numerics.narrowest import passing_precisions
from ..numerics.reference_outputs import GraphOutputs
from ..numerics.simulation import Term
from ..numerics.structure import outputs_of_products, roundoff_of
from .assertions import is_an_equality, with_trials
from .comparisons import Comparison
from .findings import Finding, Kind, not_audited, place_of
from .references import Recovered, References, sharing_work


def findings_on(comparisons: Sequence[Comparison], tape: Tape, precision: str | None) -> list[Finding]:
    """Returns a finding for each comparison that the test expected to be true, in order."""
    kinds = {str(at): (x, is_an_equality(x)) for at, x in enumerate(comparisons) if x.has_passed}
    numbered = {name: each for name, (each, is_equality) in kinds.items() if is_equality is not False}
    recovered: dict[str, Recovered | str] = {name: tape.stopped for name, x in numbered.items() if not x.sides}
    recovered |= {name: "its helper cannot be called again" for name in numbered if kinds[name][1] is None}
    with without_function_modes():
        sides = {name: x.sides for name, x in numbered.items() if x.sides and name not in recovered}
        references = References(tape, sides)
        recovered |= {name: references.recover(name) for name in sides}
    found = {name: not_audited(x, numbered[name].location) for name, x in recovered.items() if isinstance(x, str)}
    for group in sharing_work({name: x for name, x in recovered.items() if isinstance(x, Recovered)}):
        device = next(iter(group.values())).graph.values[-1].device
        try:
            with skip_if_out_of_memory(device):
                found |= _judge(references, group, numbered, precision, device)
        except TooLarge:
            reason = "there is no memory for its tolerance"
            found |= {name: not_audited(reason, numbered[name].location) for name in group}
    return [_described(found[name], each) for name, each in numbered.items()]


def _judge(
    references: References,
    group: Mapping[str, Recovered],
    comparisons: Mapping[str, Comparison],
    precision: str | None,
    device: torch.device,
) -> Iterator[tuple[str, Finding]]:
    with without_function_modes():
        graph, expected, got = references.joined(group), {}, {}
        for name, each in group.items():
            sides = comparisons[name].sides
            assert sides
            expected[name] = sides[1 - each.kernel_side].tensor.to(each.dtype)
            got[name] = sides[each.kernel_side].tensor.to(expected[name])
        term = Term(graph, {name: references.inputs[name] for name in graph.inputs})
        precisions = {name: x for name, each in group.items() if (x := precision or _sixteen_bits(each))}
        is_backward = next(iter(group.values())).is_backward
        standard = GraphOutputs(term, expected, Leniency(precisions), is_backward)
    for name, each in group.items():
        with without_function_modes(), full_precision(device):
            finding = _verdict(standard, name, got[name], comparisons[name])
            if Kind.TF32 in finding.kinds:
                precisions[name] = "tf32"
        finding = finding._replace(dtype=dtypes.parse(each.dtype))
        if Kind.WRONG not in finding.kinds:
            finding = with_trials(
                finding, comparisons[name], each.kernel_side, standard, name, each.starts_at_kernel_inputs
            )
        yield name, finding


def _verdict(standard: GraphOutputs, name: str, got: torch.Tensor, comparison: Comparison) -> Finding:
    finding = Finding(place_of(comparison.location), margin=0.0)
    if not (difference := dict(standard.compare({name: got}, Effort())).get(name)) or difference.wrong is None:
        return finding._replace(margin=difference.margin if difference else 0.0)
    if got.dtype is torch.float32 and name in outputs_of_products(standard.whole.terms[0].graph):
        in_tf32 = dict(standard.compare({name: got}, Effort(wants_every_fault=False), Leniency("tf32")))[name]
        if in_tf32.wrong is None:
            return finding._replace(kinds=(Kind.TF32,), margin=in_tf32.margin)
    wrong = Mismatch(RESULT, got, standard.expected_of(name, {name: got}), difference, is_complex=False)
    errors, of_reference = standard.errors(name, {name: got})
    wrong.amend(errors=errors, reference_errors=of_reference)
    if passing := passing_precisions(standard, {name: got}, name, bool(difference.bias)):
        wrong.amend(findings=(f'it passes with @pytest.mark.kbench(precision="{passing[0]}")',))
    return Finding.of(wrong.outcome, comparison.location)


def _sixteen_bits(reference: Recovered) -> str | None:
    """Returns the 16-bit dtype of a kernel's output, if the test went on to use that in a wider dtype."""
    narrowest = max(filter(lambda x: x.is_floating_point, reference.kernel_dtypes), key=roundoff_of, default=None)
    return dtypes.parse(narrowest) if narrowest and narrowest.itemsize == 2 < reference.dtype.itemsize else None


def _described(finding: Finding, comparison: Comparison) -> Finding:
    if not comparison.sides:
        return finding
    dtype = max((each.value.dtype for each in comparison.sides), key=roundoff_of)
    return finding._replace(
        dtype=finding.dtype or dtypes.parse(dtype), shape=format_shape(comparison.sides[0].value.shape)
    )
