"""Turns what the user names into operators and implementations.

In: a `Selection`, with the paths of `--cases` and `--impl` and the names of operators. Out: a `Table` for each operator
(`tables.py`) and an `Implementation` for each thing to call (`implementations.py`, `peers.py`). Both can be sent to
a worker, which loads them. Finding them imports no torch, except where a user's table does.

`kernelbench/` and `traces/` read other harnesses' problems and solutions. To add such a format, subclass
`ProblemFormat` and list it in `problem_sets.py`. `opinfo/` makes the tables of `torch:NAME`, and `recording/` writes
a table from a model's calls.
"""
