"""What every table shares."""

from functools import partial

from kbench.spec import FLOATS, INTEGERS, sweep

Shape = tuple[int, ...]

DTYPES = (*FLOATS, *INTEGERS)
MAIN = ("bf16", "fp32")

# Large enough for a GPU, and too slow for a small CPU's default run.
GPU_SIZED = {"cuda": "default", "cpu": "full"}

# Habits of torch that our kernels copy, and that a kernel can lack and still be right.
drop_in = partial(sweep, drop_in=True)
