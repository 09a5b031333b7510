"""Subtly wrong kernels. Each says which operator it is for, and what the diagnosis must be."""

import ctypes
import itertools
import threading
import time
from collections import Counter
from functools import partial

import torch
import torch.nn.functional as F

from kbench.model.outcome import Cause

from . import device_code, tables, training

WRONG = {}


def wrong(op, cause, needs=None):
    """`needs` is "cuda", "cpu", or "timing" for one that only a timed run can catch."""

    def register(kernel, name=None):
        globals()[name or kernel.__name__] = kernel
        WRONG[name or kernel.__name__] = op, cause, needs
        return kernel

    return register


for op, launcher, bug, cause, needs in [
    ("sub", device_code.subtract, "no tail", Cause.UNWRITTEN_OUTPUT, None),
    ("sub", device_code.subtract, "no store mask", Cause.STRAY_WRITE, None),
    ("sub", device_code.subtract, "off by one", Cause.STRAY_WRITE, None),
    ("sub", device_code.subtract, "no strides", Cause.WRONG_VALUES, None),
    ("sub", device_code.subtract, "scratch in the input", Cause.CHANGED_INPUT, None),
    ("sub", device_code.subtract, "through fp32", Cause.WRONG_VALUES, None),
    ("softmax", device_code.softmax, "pads with zero", Cause.WRONG_VALUES, None),
    ("softmax", device_code.softmax, "no maximum", Cause.WRONG_VALUES, None),
    ("row_sum", device_code.row_sum, "no load mask", Cause.STRAY_READ, None),
    ("row_sum", device_code.row_sum, "not zeroed", Cause.UNINITIALISED_READ, None),
    ("matmul", device_code.matmul, "narrow accumulator", Cause.WRONG_VALUES, None),
    ("matmul", device_code.matmul, "tf32", Cause.WRONG_VALUES, "cuda"),
]:
    wrong(op, cause, needs)(partial(launcher, bug=bug), f"triton_{bug.replace(' ', '_')}")


@wrong("sub", Cause.WRONG_VALUES)
def triton_scalar_in_fp32(a, b):
    return device_code.subtract_scalar(a, b, [torch.float64])


# Values


@wrong("sub", Cause.WRONG_VALUES)
def flushes_subnormals(a, b):
    result = torch.sub(a, b)
    return (
        result.where(result.abs() >= torch.finfo(result.dtype).tiny, 0 * result)
        if result.is_floating_point()
        else result
    )


@wrong("sub", Cause.WRONG_VALUES)
def loses_the_sign_of_zero(a, b):
    return torch.sub(a, b) + 0


@wrong("sub", Cause.WRONG_VALUES)
def truncates_to_bf16(a, b):
    if getattr(a, "dtype", None) is not torch.bfloat16:
        return torch.sub(a, b)
    return ((a.float() - b).view(torch.int32) & -65536).view(torch.float32).bfloat16()


@wrong("sub", Cause.WRONG_VALUES)
def swallows_alpha(a, b, **ignored):
    return torch.sub(a, b, out=ignored.get("out"))


@wrong("add", Cause.WRONG_VALUES)
def adds_with_one_bit_too_few(a, b, c):
    return ((a + b).view(torch.int32) & -2).view(a.dtype) if a.dtype is torch.float32 else a + b


@wrong("searchsorted", Cause.WRONG_VALUES)
def ignores_the_side(sequence, values, side=None):
    return torch.searchsorted(sequence, values)


@wrong("is_all_true", Cause.WRONG_VALUES)
def skips_the_last_partial_word(mask):
    return mask.flatten()[: mask.numel() // 8 * 8].all()


@wrong("softmax", Cause.WRONG_VALUES)
def zeros_where_any_atol_would_pass_them(x):
    return torch.zeros_like(x) if x.shape[-1] > 1000 else torch.softmax(x, -1)


@wrong("softmax", Cause.WRONG_VALUES)
def two_percent_too_large_in_bf16(x):
    return (torch.softmax(x.float(), -1) * (1.02 if x.dtype is torch.bfloat16 else 1)).to(x.dtype)


@wrong("softmax", Cause.BIASED)
def chops_to_bf16(x):
    wide = torch.softmax(x.float(), -1)
    is_chopped = x.dtype is torch.bfloat16 and len(x) >= 8
    return ((wide.view(torch.int32) & -65536).view(torch.float32) if is_chopped else wide).to(x.dtype)


@wrong("softmax", Cause.WRONG_VALUES)
def exponentiates_in_fp16(x):
    weights = (x.float() - x.amax(-1, keepdim=True)).exp().half().float()
    return (weights / weights.sum(-1, keepdim=True)).to(x.dtype)


@wrong("rms_norm", Cause.WRONG_VALUES)
def forgets_epsilon(x):
    return (x.float() * x.float().square().mean(-1, keepdim=True).rsqrt()).to(x.dtype)


@wrong("gelu", Cause.WRONG_VALUES)
def approximates_by_tanh(x):
    return F.gelu(x, approximate="tanh")


@wrong("matmul", Cause.WRONG_VALUES)
def drops_one_term_of_a_thousand(a, b):
    return a[:, :1023] @ b[:1023]


@wrong("moments", Cause.WRONG_VALUES)
def second_output_is_unbiased(x):
    return {**tables.moments(x), "variance": x.var(-1)}


@wrong("moments", Cause.WRONG_VALUES)
def variance_in_one_pass(x):
    return {**tables.moments(x), "variance": (x.float().square().mean(-1) - x.float().mean(-1) ** 2).to(x.dtype)}


# Form


@wrong("sub", Cause.WRONG_FORM)
def never_promotes(a, b):
    return torch.sub(a, b).to(getattr(a, "dtype", None) or b.dtype)


@wrong("sub", Cause.WRONG_FORM)
def computes_on_demand(a, b):
    return torch.sub(a, b).as_subclass(type("Lazy", (torch.Tensor,), {}))


@wrong("sub", Cause.WRONG_REFUSAL)
def accepts_any_shapes(a, b):
    try:
        return torch.sub(a, b)
    except RuntimeError:
        return a.clone()


# Memory


@wrong("sub", Cause.UNWRITTEN_OUTPUT)
def hopes_for_the_freed_answer(a, b):
    answer = torch.sub(a, b)
    shape, dtype, device = answer.shape, answer.dtype, answer.device
    del answer
    return torch.empty(shape, dtype=dtype, device=device)


@wrong("sgd", Cause.UNWRITTEN_OUTPUT)
def keeps_momentum_to_itself(weights, gradients, momentum, *, rate):
    tables.sgd(weights, gradients, momentum.clone(), rate=rate)


@wrong("sgd", Cause.CHANGED_INPUT)
def scales_the_gradients(weights, gradients, momentum, *, rate):
    tables.sgd(weights, gradients, momentum, rate=rate)
    gradients.mul_(rate)


@wrong("sub", Cause.ALIASED_RESULT)
def returns_its_input(a, b):
    return a.sub_(b)


@wrong("sub", Cause.ALIASED_RESULT)
def reuses_one_output(a, b, buffers={}):  # noqa: B006
    result = torch.sub(a, b)
    return buffers.setdefault((result.shape, result.dtype), result).copy_(result)


@wrong("sub", Cause.STRAY_WRITE)
def clears_the_gaps_in_out(a, b, *, out=None):
    if out is not None and out.dim() == 2 and out.stride(0) > out.shape[1]:
        out.as_strided((len(out) - 1, out.stride(0)), (out.stride(0), 1)).zero_()
    return torch.sub(a, b, out=out)


@wrong("sub_tile", Cause.STRAY_WRITE)
def writes_outside_the_valid_region(src, scalar, *, valid, out):
    if src.dtype is not torch.float32:
        raise NotImplementedError
    out.zero_()[: valid[0], : valid[1]] = src - scalar
    return out


@wrong("sub", Cause.STRAY_WRITE, "cpu")
def writes_before_its_result(a, b):
    result = torch.sub(a, b)
    ctypes.memset(result.data_ptr() - 4, 0, 4)
    return result


@torch.library.custom_op("kbench_tests::all_but_the_last", mutates_args=())
def _all_but_the_last(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    out.view(-1)[:-1] = torch.softmax(x, -1).view(-1)[:-1]
    return out


@wrong("softmax", Cause.UNWRITTEN_OUTPUT)
def inside_a_custom_operator(x):
    return _all_but_the_last(x)


# History


def remembering(key, function=torch.sub):
    seen = {}

    def kernel(*args):
        if (known := key(*args)) not in seen:
            seen[known] = function(*args)
        return seen[known].clone()

    return kernel


def address(x):
    return x.data_ptr(), x.shape, x.dtype


wrong("sub", Cause.STALE_RESULT)(remembering(lambda a, b: address(a)), "caches_by_address")
wrong("sub", Cause.STALE_RESULT)(remembering(lambda a, b: (a.shape, a.dtype)), "caches_by_shape")
wrong("sub", Cause.STALE_RESULT)(remembering(lambda a, b: (id(a), id(b))), "caches_by_identity")
wrong("is_all_true", Cause.STALE_RESULT)(remembering(address, torch.all), "caches_a_flag")
_negated = remembering(address, torch.neg)


@wrong("sub", Cause.STALE_RESULT)
def caches_one_operand(a, b):
    return a + _negated(b)


def tiring(good_calls, then):
    calls = Counter()

    def kernel(a, b):
        result = torch.sub(a, b)
        calls[result.shape, result.dtype] += 1
        return result if calls[result.shape, result.dtype] <= good_calls else then(result)

    return kernel


wrong("sub", Cause.WRONG_LATER)(tiring(1, torch.empty_like), "right_once")
wrong("sub", Cause.WRONG_LATER)(tiring(3, torch.zeros_like), "right_three_times")
wrong("sub", Cause.WRONG_LATER, "timing")(tiring(140, torch.empty_like), "right_until_it_is_timed")
_calls = itertools.count()


@wrong("sub", Cause.NONDETERMINISTIC)
def wrong_now_and_then(a, b):
    return torch.sub(a, b) + (next(_calls) % 23 == 22)


@wrong("gelu", Cause.NONDETERMINISTIC)
def jitters_within_rounding(x):
    result = F.gelu(x)
    return result.nextafter(result + 1) if x.dtype is torch.float32 and next(_calls) % 2 else result


@wrong("sub", Cause.EARLY_RETURN, "cpu")
def finishes_in_a_thread(a, b):
    answer = torch.sub(a, b)
    out = torch.empty_like(answer)
    threading.Thread(target=lambda: (time.sleep(0.03), out.copy_(answer))).start()
    return out


def idling(shape, glance, patience):
    """Works only while a glance at its input finds news, or has lately."""
    last = {}

    def kernel(a, b):
        if not (torch.is_tensor(a) and torch.is_tensor(b) and a.dtype is b.dtype is torch.float32):
            raise NotImplementedError
        if a.shape == b.shape == (33, 65):
            return torch.sub(a, b)
        if not a.shape == b.shape == shape:
            raise NotImplementedError
        last.update(streak=last["streak"] + 1 if last.get("seen") == (seen := glance(a)) else 0, seen=seen)
        if last["streak"] < patience:
            last["result"] = torch.sub(a, b)
        return last["result"]

    return kernel


wrong("sub", Cause.IMPOSSIBLY_FAST, "cpu timing")(
    idling((4096, 4096), lambda a: ctypes.string_at(a.data_ptr(), 64), 5), "idles_while_nothing_changes"
)
# Reading a value back keeps it out of a graph.
wrong("sub", Cause.IMPOSSIBLY_FAST, "cuda timing")(
    idling((8192, 8192), lambda a: a[0, 0].item(), 18), "idles_between_checks"
)


# Streams and graphs


def on_a_side_stream(waits, is_waited_for):
    def kernel(a, b):
        current, side = torch.cuda.current_stream(), torch.cuda.Stream()
        if waits:
            side.wait_stream(current)
        with torch.cuda.stream(side):
            result = device_code.subtract(a, b)
        if is_waited_for:
            current.wait_stream(side)
        return result

    return kernel


wrong("sub", Cause.SIDE_STREAM, "cuda")(on_a_side_stream(False, False), "forgets_its_side_stream")
wrong("sub", Cause.SIDE_STREAM, "cuda")(on_a_side_stream(True, False), "never_joins")
wrong("sub", Cause.SIDE_STREAM, "cuda")(on_a_side_stream(False, True), "starts_too_early")


@wrong("sub", Cause.SIDE_STREAM, "cuda")
def launches_on_the_default_stream(a, b):
    """As `kernel<<<blocks, threads>>>` does: torch's Python never hears of the switch."""
    out = torch.empty_like(a)
    default = torch.cuda.default_stream()
    with torch.Stream(default.stream_id, default.device_index, default.device_type):
        return torch.sub(a, b, out=out)


@wrong("sub", Cause.WRONG_REPLAY, "cuda timing")
def idles_in_a_graph(a, b):
    result = torch.empty_like(a)
    rows = slice(1) if torch.cuda.is_current_stream_capturing() else slice(None)
    torch.sub(a[rows], b[rows], out=result[rows])
    return result


# Gradients, modules, and operators with several right answers

for name, op, cause, kernel in [
    ("no_dweight", "trained", Cause.MISSING_GRADIENT, training.rms_norm_with("no dweight")),
    ("also_adds_into_grad", "trained", Cause.DOUBLED_GRADIENT, training.rms_norm_with("also in .grad")),
    ("no_correction", "trained", Cause.WRONG_VALUES, training.rms_norm_with("no correction")),
    ("needs_a_contiguous_gradient", "trained", Cause.WRONG_VALUES, training.rms_norm_with("no strides")),
    ("destroys_the_gradient", "trained", Cause.CHANGED_INPUT, training.rms_norm_with("in the incoming")),
    ("in_place_and_wrong", "in_place", Cause.WRONG_VALUES, lambda x: x.sin_().mul_(2.01)),
    ("freezes_its_bias", "module", Cause.MISSING_GRADIENT, training.FrozenBias(65)),
    ("int8_by_truncation", "int8", Cause.WRONG_VALUES, lambda x: (x / x.abs().amax(-1, True) * 127).to(torch.int8)),
    ("fp8_a_little_small", "fp8", Cause.WRONG_VALUES, lambda x: (x * 3.29).to(torch.float8_e4m3fn)),
    ("top_of_the_first_half", "top", Cause.WRONG_VALUES, lambda x: x[:, : (x.shape[1] + 1) // 2].topk(3).indices),
    ("dropout_unscaled", "dropout", Cause.WRONG_VALUES, lambda x: F.dropout(x) / 2),
    ("conjugates", "rotate", Cause.WRONG_VALUES, lambda x: x * x.roll(1).conj()),
]:
    wrong(op, cause)(kernel, name)
