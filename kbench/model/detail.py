"""Puts an `Outcome` into words, for a row's `detail`. Nothing parses those words again."""

import math
import signal

from .outcome import (
    ALL_EARLIER,
    Access,
    Bias,
    Cause,
    Errors,
    Fault,
    Location,
    Outcome,
    Region,
    Remark,
    Stage,
    WrongElements,
)
from .text import one_line

MAX_DETAIL_CHARACTERS = 900  # about eight lines of a terminal
_MAX_COUNTED_FROM_END = 3  # so many indices read as "the last 3 rows", and more as "rows 96 and up"

REMARKS = {
    Remark.REFUSED: "refused, as torch does",
    Remark.EMPTY: "empty, so there is nothing to time",
    Remark.INTERPRETED: "under Triton's interpreter",
    Remark.INTERPRETED_BF16: "under Triton's interpreter, with its bf16 faults corrected",
    Remark.VARIES: "differs from run to run, within rounding",
    Remark.READ_ZEROS: "the values that it read on the host were taken as zeros",
    Remark.CUDNN_TF32: "in TF32, which torch allows cuDNN by default; without that it is right in fp32",
    Remark.ROUNDED_OPERANDS: "allowing for products whose operands are rounded to the inputs' 16 bits",
    Remark.OPAQUE_REFERENCE: "the reference cannot be replayed in float64, so its own error is estimated",
    Remark.BY_ERROR_LEVEL: "the first call met its tolerance, and later ones were only as close to the reference",
    Remark.HARMLESS_HINT: "a hint to the compiler is false, but nothing relies on it here",
    Remark.SAME_VALUE: "two programs store the same value in one place",
    Remark.BLOCK_POINTERS: "with block pointers, which this release of Triton no longer compiles",
    Remark.NOT_COMPILED: "not compiled, since Triton's compiler does not work here, so it may not launch",
    Remark.OTHER_TARGET: "not compiled, since it is written for another GPU than an H100, so it may not launch",
    Remark.CAUGHT_LAUNCH_ERROR: "a launch fails, and its error is caught",
    Remark.AUTOTUNED: "with its other autotune configurations too",
    Remark.UNFIT_CONFIGURATION: "an autotune configuration does not fit, and was skipped",
    Remark.NO_TRACER: "no kernel time, since NVIDIA's CUPTI cannot trace this GPU",
    Remark.OTHER_PROFILER: "no kernel time, since another profiler is attached",
    Remark.TORCH_ONLY: "torch's operators do all of its work",
    Remark.UNUSED_KERNEL: "its own kernel is never launched, or has no effect",
    Remark.WITHIN_TOLERANCE: "within the workload's own tolerance",
    Remark.OUTSIDE_TOLERANCE: "outside the workload's own tolerance",
    Remark.EXCLUDABLE: "a kernel could reasonably exclude such input",
    Remark.REUSED_OUTPUT: "it returns the same buffer again, so each call overwrites an earlier result",
    Remark.EVAL_MODE: "in eval mode, since the problem is random in training mode",
    Remark.OUTSIDE_CLOCK: "timed by the outside clock, since its process took longer than its calls were said to",
    Remark.VACUOUS_ASSERTION: "the assertion would also pass for zeros",
    Remark.LOOSE_ASSERTION: "the assertion would pass an error many times what rounding explains",
    Remark.FLAKY_ASSERTION: "the assertion is tighter than rounding allows, so a right kernel can fail it",
    Remark.TF32: "the kernel's error is of TF32's size",
}
FAILURES = {
    Cause.WRONG_VALUES: "wrong values",
    Cause.BIASED: "biased values",
    Cause.WRONG_FORM: "wrong form",
    Cause.WRONG_REFUSAL: "wrong refusal",
    Cause.UNWRITTEN_OUTPUT: "output left unwritten",
    Cause.UNINITIALISED_READ: "reads uninitialised memory",
    Cause.STRAY_READ: "reads out of bounds",
    Cause.STRAY_WRITE: "writes out of bounds",
    Cause.CHANGED_INPUT: "changes its input",
    Cause.ALIASED_RESULT: "aliased result",
    Cause.STALE_RESULT: "stale result",
    Cause.WRONG_LATER: "goes wrong on later calls",
    Cause.NONDETERMINISTIC: "differs from run to run",
    Cause.SIDE_STREAM: "works on a side stream",
    Cause.EARLY_RETURN: "returns before it is done",
    Cause.WRONG_REPLAY: "wrong when replayed from a graph",
    Cause.IMPOSSIBLY_FAST: "impossibly fast",
    Cause.MISSING_GRADIENT: "missing gradient",
    Cause.DOUBLED_GRADIENT: "doubled gradient",
    Cause.FALSE_HINT: "false hint to the compiler",
    Cause.RACE: "data race",
    Cause.OVERFLOW: "int32 overflow",
    Cause.TUNING: "corrupted by autotuning",
    Cause.WRONG_RANDOMNESS: "wrong random numbers",
    Cause.CANNOT_LAUNCH: "would not launch on a GPU",
    Cause.DECLINED: "declines a case of its problem",
    Cause.WRONG_WHEN_TIMED: "wrong while it is timed",
    Cause.TAMPERED: "interferes with the harness",
    Cause.FAILED_TEST: "the test fails",
}
_HEADLINES = {
    Cause.OUT_OF_MEMORY: "out of memory",
    Cause.TIMEOUT: "timed out after {timeout_s:g} s",
    Cause.EXCEPTION: "{error}",
    Cause.BUILD_FAILED: "the {subject} backend did not build",
    Cause.NOT_IMPLEMENTED: "not implemented",
    Cause.TORCH_REFUSES: "torch refuses this call here",
    Cause.NO_TRITON_LAUNCH: "it launches no Triton kernel",
}
STAGES = {
    Stage.STARTING: "starting",
    Stage.IMPORTING: "loading",
    Stage.INPUTS: "making the inputs",
    Stage.REFERENCE: "running the reference",
    Stage.KERNEL: "running the kernel",
    Stage.COMPARING: "comparing the results",
    Stage.JUDGING: "running the judge",
    Stage.COUNTING: "counting bytes and FLOPs",
    Stage.TIMING: "timing",
    Stage.OVERHEAD: "timing the overhead on a few elements",
    Stage.REPLAY: "replaying the captured graph",
    Stage.CEILING: "measuring the machine's ceiling",
    Stage.WAITING: "waiting for another kbench to finish timing",
    Stage.COMPILING: "compiling",
    Stage.LAUNCHER: "preparing the launch",
}


def describe(outcome: Outcome) -> str:
    """Returns the one-line `detail` of an outcome: its cause, evidence, findings and remarks."""
    if outcome.cause is None:
        clauses = []
    elif outcome.cause in FAILURES:
        clauses = [f"{FAILURES[outcome.cause]}: {_evidence(outcome)}", *outcome.findings]
    else:
        clauses = [": ".join(filter(None, [_headline(outcome), outcome.message])) + located(outcome.location)]
        clauses += outcome.findings
    if outcome.errors:
        clauses += _error_figures(outcome.errors, outcome.reference_errors)
    if outcome.configuration and not outcome.fault:
        clauses.append(f"with the configuration {outcome.configuration}")
    if outcome.timing and outcome.timing.own_share:
        clauses.append(f"its own kernels take {outcome.timing.own_share:.0%} of its time")
    if outcome.after:
        alone = "it is right when run alone"
        clauses.append(alone if outcome.after == ALL_EARLIER else f"{alone}, and wrong after {outcome.after}")
    return one_line("; ".join([*clauses, *(REMARKS[each] for each in outcome.remarks)]), MAX_DETAIL_CHARACTERS)


def located(location: Location | None) -> str:
    """Returns a location as a suffix, such as " (my.py, line 3: import foo)", or "" for None."""
    if location is None:
        return ""
    return f" ({location.file}, line {location.line}{f': {location.source}' if location.source else ''})"


def title_of(fault: Fault) -> str:
    return FAILURES[fault.kind] if isinstance(fault.kind, Cause) else REMARKS[fault.kind]


def describe_fault(fault: Fault) -> str:
    """Describes a sanitizer finding, without the kernel's name and the source lines."""
    tensor = fault.argument or "a tensor that is no argument"
    configuration = f"; with the configuration {fault.configuration}" if fault.configuration else ""
    if fault.message:
        return fault.message + configuration
    if not fault.access:
        return (
            f"the tuning runs change {tensor} from offset {fault.offset:,} on, so a tuned call is wrong; "
            "name it in reset_to_zero or restore_value"
        )
    place = f"offset {fault.offset:,} of {tensor}"
    if fault.elements is None:
        place = f"the address {fault.offset % 2**64:#x}, which is in no tensor"
    elif fault.other:
        place += f", which {_who(fault.other)} on line {fault.other.location.line}, and no atomic orders them"
    elif fault.meant is not None:
        place += f", where {fault.meant:,} is meant; compute it in tl.int64"
    elif 0 <= fault.offset < fault.elements - 1:
        place += ", in a gap between its elements"
    else:
        place += f", which ends at offset {fault.elements - 1:,}" if fault.elements else ", which is empty"
    return f"{_who(fault.access)} {place}{configuration}"


def _who(access: Access) -> str:
    verbs = {"store": "stores to", "atomic": "atomically updates", "cta atomic": "makes a CTA-scoped atomic update of"}
    verb = verbs.get(access.kind, "loads")
    return f"program {access.program} {verb}"


def signal_name(exit_code: int) -> str:
    return next((each.name for each in signal.Signals if each == -exit_code), f"signal {-exit_code}")


def _headline(outcome: Outcome) -> str:
    assert outcome.cause
    if outcome.cause in (Cause.KILLED, Cause.CRASHED):
        what = f"the worker {_death(outcome)}"
    elif outcome.cause is Cause.NEEDS_DATA and outcome.error:
        what = f"it needs real tensors: {outcome.error}"
    else:
        what = _HEADLINES.get(outcome.cause, "").format_map(vars(outcome))
    what = f"a mistake in the table: {what}" if outcome.in_table else what
    return f"{what} while {STAGES[outcome.stage]} {outcome.subject}".rstrip() if outcome.stage and what else what


def _death(outcome: Outcome) -> str:
    code = outcome.exit_code
    if outcome.cause is Cause.KILLED:
        on_ray = f", and Ray's own too, in the last of {outcome.attempts} attempts"
        return "was killed" + (on_ray if outcome.attempts else " (SIGKILL, often for lack of memory)")
    if code is None:
        return "stopped answering"
    return f"crashed ({signal_name(code)}, {signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"


def _evidence(outcome: Outcome) -> str:
    if fault := outcome.fault:
        return f"in {fault.kernel}{located(fault.location)}, {describe_fault(fault)}"
    wrong, margin = outcome.elements, outcome.margin
    if wrong is None:
        return outcome.message
    seen = ", ".join(filter(None, [outcome.message, _elements(wrong)]))
    if outcome.bias:
        return f"{_bias(outcome.bias)}; {seen}"
    if wrong.state == "wrong" and margin and 1 < margin < math.inf:
        times = f"{margin:,.{int(margin < 10)}f}" if margin < 1e9 else f"{margin:.1e}"
        return f"{seen}; {times} times the error that rounding explains"
    return seen


def _error_figures(kernel: Errors, reference: Errors | None) -> list[str]:
    def figures(errors: Errors) -> str:
        rms = "" if math.isnan(errors.rms) else f", RMS error over RMS {errors.rms:.2g}"
        scope = "" if errors.is_complete else " (where finite)"
        return f"max abs error {errors.absolute:.2g}, max rel error {errors.relative:.2g}{rms}{scope}"

    if reference is None:
        return [figures(kernel)]
    return [f"against float64, {figures(kernel)}", f"the reference itself has {figures(reference)}"]


def _bias(bias: Bias) -> str:
    negative, positive = ("close to zero", "far from zero") if bias.in_size else ("low", "high")
    way = positive if bias.mean > 0 else negative
    shares = (f"{100 * abs(each):.2g}%" for each in (bias.mean, bias.allowed))
    return "on average {} too {way}, and rounding to nearest explains {}".format(*shares, way=way)


def _elements(wrong: WrongElements) -> str:
    counted, first = f"{wrong.number:,} of {wrong.total:,} elements", f"first at {list(wrong.first)}"
    if wrong.regions:
        first = f"only {', and only '.join(_region(each, wrong.shape) for each in wrong.regions)}; {first}"
    if wrong.state != "wrong":
        fate = "got no value" if wrong.state == "poisoned" else "kept the old value"
        return f"{counted} of {wrong.output or 'the result'} {fate}; {first}"
    where, verb = f"in {wrong.output}, " if wrong.output else "", "differs" if wrong.number == 1 else "differ"
    return f"{where}{counted} {verb}; {first}: got {wrong.got!r}, expected {wrong.expected!r}"


def _region(region: Region, shape: tuple[int, ...]) -> str:
    """Describes where wrong elements lie, such as "rows 96 and up". Four dimensions are named as in attention."""
    indices, size = region.indices, shape[region.dim]
    names = {1: ["element"], 4: ["batch", "head", "row", "column"]}.get(len(shape), ["row", "column"])
    one = dict(zip(range(len(shape))[::-1], names[::-1], strict=False)).get(region.dim, "index")
    many = {"index": "indices", "batch": "batches"}.get(one, f"{one}s")
    place = f" of dimension {region.dim}" if one in ("index", "batch", "head") else ""
    if len(indices) == 1:
        is_last = indices[0] == size - 1 and not place
        return f"{one} {indices[0]:,} (the last)" if is_last else f"{one} {indices[0]:,}{place}"
    if indices.step > 1:
        return f"{many} {indices[0]:,}, {indices[1]:,} and so on in steps of {indices.step:,}{place}"
    if indices[-1] < size - 1:
        return f"{many} {indices[0]:,} to {indices[-1]:,}{place}"
    if len(indices) <= _MAX_COUNTED_FROM_END:
        return f"the last {len(indices)} {many}{place} ({indices[0]:,} and up)"
    return f"{many} {indices[0]:,} and up{place} (the last {len(indices):,})"
