"""The case tables of kbench's own kernels. A file `NAME.py` that defines `OP` is the operator NAME."""
