"""`kbench gate`: measures the working tree against a git revision or a result file.

In: `run.run_gate` takes the base, a run's options and the criteria. Out: a `Comparison`, or `UsageError` if the two
sides cannot be compared.

`sides.py` works out what the two sides are, `baselines.py` measures them, and `suspects.py` repeats what is in doubt.
`own_code.py` holds the rule that each side loads only its own version of the repository. It asks `installs.py` and
`sources.py` where a file came from. `revisions.py` separates sides that break the rule, with the copies of `trees.py`
and the builds of `builds.py`.

`pytest_gate.py` is the gate of `-m pytest`, whose rows are the launches of a library's tests.
"""
