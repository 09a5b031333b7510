"""Turns a case into real tensors, and makes one call of a function on them.

In: a `Case`, a device and a seed. Out: `Inputs` (inputs.py), the result of a forward or a backward (invocation.py), and
that result's tensors by name (outputs.py). Nothing here judges a result.
"""
