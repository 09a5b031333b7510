"""The table for softmax.py. Run it with: kbench run --cases examples/softmax_cases.py"""

import torch
from softmax import softmax

from kbench.spec import Op, sweep

DTYPES = ["fp16", "bf16", "fp32"]

OP = Op(
    name="softmax",
    reference=lambda x: torch.softmax(x, -1),
    impls={"fused": softmax},
    flops=lambda x: 5 * x.numel(),
    sweeps=[
        sweep("rows", shape=[(0, 8), (3, 1), (3, 1024), (3, 1025)], dtype=DTYPES),
        sweep("strided", shape=[(9, 65)], dtype=DTYPES, layout=["transposed", "padded", "misaligned"]),
        # exp overflows on large values, and a masked lane that is read as zero beats negative ones.
        sweep("hard", shape=[(9, 65)], dtype=DTYPES, values=["large", "negative"]),
        sweep("speed", shape=[(4096, 4096), (2048, 32000)], dtype=DTYPES, suite={"cuda": "default"}),
    ],
)
