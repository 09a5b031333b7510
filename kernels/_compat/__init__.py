"""Every use that the kernels' Python makes of a private name of torch or Triton, and where torch's releases differ.

When a new release of either breaks the kernels, the fix belongs here, or else in `_shared/include/fast_path/`.
"""
