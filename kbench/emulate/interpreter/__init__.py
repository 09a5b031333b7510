"""Runs Triton kernels with no GPU, on the NumPy operations of Triton's own interpreter.

That differs from a GPU in known ways, which are corrected here. `kbench.emulate.sanitize` watches the accesses.
Only `log` may be imported before TRITON_INTERPRET is set.
"""
