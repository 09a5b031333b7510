"""Long sums and recurrences: what a kernel may round, and what it may not."""

from functools import partial, reduce

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from benchmarks.narrow_kernels import chop
from kbench.model.detail import describe
from kbench.model.outcome import Cause, Remark
from kbench.numerics.simulation import Simulation
from kbench.spec import Tensor
from tests.support.checks import DEVICES, last_outcome, one_call, outcomes


def squared_error(a, b):
    return ((a - b) ** 2).mean()


def serial_mean(a, b, lanes):
    """Each lane adds its terms one after another in fp32, which torch's cumsum on a CPU does not."""
    totals = np.cumsum(((a - b) ** 2).reshape(-1, lanes).numpy(), 0, dtype=np.float32)[-1]
    return torch.from_numpy(totals).sum() / a.numel()


@pytest.mark.parametrize(
    ("kernel", "is_right"),
    [
        (lambda a, b: ((a - b) ** 2).sum(1).sum() / a.numel(), True),
        (partial(serial_mean, lanes=32), True),
        (lambda a, b: squared_error(a, b) * 1.0002, False),
        (lambda a, b: squared_error(a[::2], b[::2]), False),
    ],
)
def test_a_long_mean_gets_the_error_of_a_fair_sum_and_no_more(kernel, is_right):
    op = one_call(squared_error, *(Tensor((2048, 1024), "fp32", values="uniform") for _ in "ab"))
    assert last_outcome(op, kernel).cause is (None if is_right else Cause.WRONG_VALUES)


def narrow(x):
    return x.bfloat16().float()


def by_tokens(q, k, v, gate, keep=lambda state: state):
    state, rows = torch.zeros(q.shape[1], v.shape[1], device=q.device), []
    for q_t, k_t, v_t, gate_t in zip(q.float(), k.float(), v.float(), gate.float(), strict=True):
        state = keep(state * gate_t.exp()[:, None] + k_t[:, None] * v_t)
        rows.append(q_t @ state)
    return torch.stack(rows).to(q.dtype), state


def in_place(q, k, v, gate):
    """The same recurrence as flash-linear-attention spells its references."""
    out, state = torch.zeros_like(v, dtype=torch.float32), q.new_zeros(q.shape[1], v.shape[1], dtype=torch.float32)
    for t in range(len(q)):
        state = state * gate[t].float().exp()[:, None] + k[t].float()[:, None] * v[t].float()[None]
        out[t] = (q[t].float()[:, None] * state).sum(0)
    return out.to(q.dtype), state


def by_chunks(q, k, v, gate, last=-1):
    state, rows = torch.zeros(q.shape[1], v.shape[1], device=q.device), []
    for q_c, k_c, v_c, gate_c in zip(*(each.float().split(16) for each in (q, k, v, gate)), strict=True):
        decay = gate_c.cumsum(0)
        q_c = narrow(q_c * decay.exp())
        rows.append(narrow((q_c @ narrow(k_c / decay.exp()).T).tril()) @ v_c + q_c @ narrow(state))
        state = state * decay[last].exp()[:, None] + narrow(k_c * (decay[-1] - decay).exp()).T @ v_c
    return torch.cat(rows).to(q.dtype), state


def recurrence(reference, requires_grad=False, tokens=64):
    spec = partial(Tensor, (tokens, 32), "bf16", requires_grad=requires_grad)
    return one_call(reference, spec(), spec(), spec(), spec(arrange=lambda x: F.logsigmoid(x) / 32))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("reference", [by_tokens, in_place])
def test_a_chunked_recurrence_may_round_its_operands_although_its_state_is_fp32(reference, device):
    forward, backward = outcomes(recurrence(reference, True), by_chunks, device, timed=False).values()
    assert (forward.cause, backward.cause) == (None, None), (describe(forward), describe(backward))
    assert Remark.ROUNDED_OPERANDS in forward.remarks
    wrong = outcomes(recurrence(reference, True), partial(by_chunks, last=-2), device, timed=False)
    assert [each.cause for each in wrong.values()] == [Cause.WRONG_VALUES] * 2


@pytest.mark.parametrize("output", [0, 1])
def test_a_state_that_is_kept_in_16_bits_fails_in_either_output(output):
    op = recurrence(lambda *args: by_tokens(*args)[output])
    assert last_outcome(op, lambda *args: by_tokens(*args, keep=narrow)[output]).cause is Cause.WRONG_VALUES
    assert last_outcome(op, lambda *args: by_chunks(*args)[output]).cause is None


def test_a_kernel_that_rounds_no_operand_gets_no_remark():
    outcome = last_outcome(recurrence(by_tokens), partial(by_tokens, keep=lambda state: state * 3 / 3))
    assert outcome.margin > 0 and outcome.cause is None and Remark.ROUNDED_OPERANDS not in outcome.remarks


def test_a_recurrence_is_called_once_for_each_draw_and_once_to_record_it():
    calls = []
    op = recurrence(lambda *args: calls.append(None) or by_tokens(*args))
    assert last_outcome(op, by_chunks).cause is None
    assert len(calls) <= 4


@pytest.mark.parametrize(
    "fault", [lambda x: x * 1.02, lambda x: x.index_put((torch.tensor(50), torch.tensor(3)), x.max())]
)
def test_a_fault_on_later_calls_alone_is_not_covered_by_the_first_calls_errors(fault):
    def kernel(*args):
        first.append(args[0].clone())
        out, state = by_chunks(*args)
        return out if torch.equal(args[0], first[0]) else fault(out), state

    first = []
    assert "on fresh values" in describe(last_outcome(recurrence(by_tokens), kernel))


def test_the_gradient_of_an_fp32_state_may_come_from_rounded_operands_however_the_read_is_spelt():
    def kernel(q, state):
        return (narrow(q.float() * 0.3) @ state).bfloat16()

    def reference(q, state):
        return (q.float()[..., None] * 0.3 * state).sum(-2).bfloat16()

    op = one_call(reference, Tensor((64, 32), "bf16"), Tensor((32, 32), "fp32", requires_grad=True))
    assert last_outcome(op, kernel).remarks == (Remark.ROUNDED_OPERANDS,)


def test_fp16_intermediates_may_be_truncated_to_tf32_but_the_result_may_not():
    def reference(a, b, tf32=lambda x: x, cast=torch.Tensor.to):
        return cast(tf32(a.float().tanh()) @ b.float(), a.dtype)

    op = one_call(reference, Tensor((256, 64), "fp16"), Tensor((64, 256), "fp16"))
    truncated = partial(reference, tf32=lambda x: (x.view(torch.int32) & -8192).view(torch.float32))
    assert last_outcome(op, truncated).cause is None
    assert last_outcome(op, partial(reference, cast=chop)).cause is Cause.BIASED


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("reference", [by_tokens, in_place])
def test_the_runs_of_a_recurrence_share_one_replay(reference, requires_grad, monkeypatch):
    batches, batch = [], Simulation._batch
    monkeypatch.setattr(Simulation, "_batch", lambda *args: batches.append(found := batch(*args)) or found)
    assert last_outcome(recurrence(reference, requires_grad, tokens=16), by_chunks).cause is None
    assert batches and all(len(each) >= 8 for each in batches)


def product(a, b):
    return a.float() @ b.float()


def in_steps(a, b, keep):
    return reduce(lambda total, x: keep(total + x), map(product, a.split(8, 1), b.split(8)))


@pytest.mark.parametrize(
    ("reference", "kernel", "is_right"),
    [
        (product, partial(in_steps, keep=lambda x: x), True),
        (product, lambda a, b: narrow(product(a, b)), False),  # its factors needed no rounding
        (lambda a, b: product(a, b) * 0.3, lambda a, b: product(a * 0.3, b), True),
        (lambda a, b: product(a, b) * 0.3, lambda a, b: in_steps(a, b, narrow) * 0.3, False),
        (lambda a, b: product(a, b) * 0.25, lambda a, b: product(a, b) * 0.2505, False),
        (lambda a, b: product(a.float().exp(), b), lambda a, b: product(a.exp(), b), True),
        (lambda a, b: a.float().exp() * b.T, lambda a, b: a.exp().float() * b.T, False),  # no tensor core does this
        (
            lambda a, b: (product(a, b) / 64).logsumexp(-1),
            lambda a, b: narrow((product(a, b) / 64).logsumexp(-1)),
            False,
        ),
    ],
)
def test_only_the_operands_of_products_may_be_rounded_to_16_bits(reference, kernel, is_right):
    outcome = last_outcome(one_call(reference, Tensor((64, 256), "bf16"), Tensor((256, 64), "bf16")), kernel)
    assert (outcome.cause is None) == is_right, describe(outcome)
