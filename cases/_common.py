"""What every table shares."""

from kbench.spec import FLOATS, INTEGERS

Shape = tuple[int, ...]

DTYPES = (*FLOATS, *INTEGERS)
MAIN = ("bf16", "fp32")

# Large enough for a GPU, and too slow for a small CPU's default run.
GPU_SIZED = {"cuda": "default", "cpu": "full"}
