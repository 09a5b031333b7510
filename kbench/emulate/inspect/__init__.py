"""Finds and compiles the Triton launches of a case with no GPU, on tensors that have no memory."""
