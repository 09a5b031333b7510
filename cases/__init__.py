"""One table per operator. A file `NAME.py` that defines `OP` is the operator NAME."""
