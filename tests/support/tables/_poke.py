import triton
import triton.language as tl


@triton.jit
def poke(pointer):
    tl.store(pointer + (1 << 44), 1.0)
