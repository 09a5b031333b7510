"""Writes the notes under a comparison: what was left out, how the runs differ, and where the method fell back."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import attrgetter

import numpy as np

from ..model.text import count
from .criteria import TIME
from .estimates import Estimates
from .matching import Matched, Pair, hardware_difference
from .verdicts import Basis, Entry, Verdict

_MIN_NOTED_DRIFT = 0.03  # a fraction; drift that nears the default threshold of 5% is worth knowing


def write_notes(matched: Matched, estimates: Sequence[Estimates], entries: Sequence[Entry]) -> list[str]:
    warnings = dict.fromkeys([*matched.base.warnings, *matched.new.warnings])
    if matched.pairs and matched.pairs[0][1].target:
        return [*warnings, *_coverage_notes(matched), *_inspection_notes(matched.pairs, entries)]
    conditions = [*_environment_notes(matched.pairs), *_disturbance_notes(matched)]
    return [*warnings, *_coverage_notes(matched), *conditions, *_method_notes(estimates)]


def _coverage_notes(matched: Matched) -> Iterator[str]:
    if matched.not_selected:
        yield f"Left out: {count(matched.not_selected, 'row')} of the baseline, outside the selection that was run."
    if matched.vanished and not matched.selection_known:
        yield f"{matched.new.name} does not say what was selected, so rows that it lacks are no failure."


def _environment_notes(pairs: Sequence[Pair]) -> Iterator[str]:
    if difference := hardware_difference(pairs):
        yield f"The hardware differs ({difference}), so a change need not come from the code."
    software = attrgetter("torch", "triton", "python", "seed")
    unlike = [(base, new) for base, new in pairs if software(base) != software(new)]
    for column, what, effect in (
        ("torch", "torch's version", ", so it is no control: raw times are compared"),
        ("triton", "Triton's version", ""),
        ("python", "Python's version", ""),
        ("seed", "The seed", ", and with it the inputs"),
    ):
        value = attrgetter(column)
        for before, after in (map(value, pair) for pair in unlike):
            if before != after and "" not in (before, after):
                yield f"{what} differs ({before} against {after}){effect}."
                break


def _inspection_notes(pairs: Sequence[Pair], entries: Sequence[Entry]) -> Iterator[str]:
    for column, what in (("target", "The target"), ("triton", "Triton's version")):
        values = (tuple(map(attrgetter(column), pair)) for pair in pairs)
        if unlike := next((each for each in values if each[0] != each[1] and all(each)), None):
            yield f"{what} differs ({' against '.join(unlike)}), so a change need not come from the code."
    passed = {new.key for _, new in pairs if new.kernels}
    if changed := sum(each.verdict is Verdict.SAME and bool(each.reason) and each[:3] in passed for each in entries):
        yield f"Registers, shared memory or kernels changed in {count(changed, 'other case')}; --all-rows shows how."


def _disturbance_notes(matched: Matched) -> Iterator[str]:
    for side, results in enumerate((matched.base, matched.new)):
        if causes := Counter(pair[side].disturbed for pair in matched.pairs if pair[side].disturbed):
            yield f"{results.name}: {count(causes.total(), 'row')} disturbed ({causes.most_common(1)[0][0]})."
    if clocks := [(base.sm_mhz, new.sm_mhz) for base, new in matched.pairs if base.sm_mhz and new.sm_mhz]:
        before, after = np.median(clocks, axis=0)
        if abs(after / before - 1) > _MIN_NOTED_DRIFT:
            yield f"The GPU's clock differs ({before:,.0f} against {after:,.0f} MHz)."


def _method_notes(estimates: Sequence[Estimates]) -> Iterator[str]:
    if not any(each.pairs for each in estimates):
        yield "No case has a time in both runs, so speed was not judged."
    one_sided = (pair for each in estimates if each.metric is TIME for pair in each.pairs)
    if lacking := sum(bool(base.kernel_us) != bool(new.kernel_us) for base, new in one_sided):
        yield f"Judged by time_us, because only one side has a kernel time: {count(lacking, 'case')}."
    for each in estimates:
        noun, bases = each.metric.noun, Counter(each.basis.tolist())
        if unrepeated := int(np.isnan(each.variance).sum()):
            yield f"Judged by the threshold alone, for lack of rounds: {count(unrepeated, noun)}."
        for basis, cause in (
            (Basis.NO_CONTROL, "a file has no torch time to cancel drift with"),
            (Basis.OTHER_TIMER, "the timer differs, as when a kernel starts to synchronise"),
            (Basis.CONTROL_MOVED, "the torch control moved implausibly"),
        ):
            if bases[basis]:
                yield f"Compared raw, because {cause}: {count(bases[basis], noun)}."
        controlled = each.classes[each.basis == Basis.CONTROL]
        for kind, noise in each.noise.items():
            if kind in controlled and abs(noise.drift) > _MIN_NOTED_DRIFT:
                yield f"torch's {kind.label} moved {math.expm1(noise.drift):+.0%}, taken as the machine's drift."
