import torch.nn.functional as F
from rms_norm import rms_norm

from kbench.spec import Call, Op, Tensor, sweep


def call(shape, dtype):
    return Call(Tensor(shape, dtype, requires_grad=True), Tensor(shape[-1], dtype, requires_grad=True))


RMS_NORM = Op(
    reference=lambda x, weight: F.rms_norm(x, weight.shape, weight, eps=1e-6),
    impls={"mine": rms_norm},
    sweeps=[sweep("rows", shape=[(33, 200), (8, 1024)], dtype=["bf16", "fp32"], call=call)],
)
