"""Every use of a private name of torch or Triton, behind a named function.

When a new release of either breaks kbench, the fix belongs here. `kbench.kernels` imports nothing of the harness,
and so has a `_compat` of its own. Importing this package loads neither torch nor Triton, but its modules do.
"""
