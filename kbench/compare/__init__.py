"""Decides which cases got slower, faster or wrong between a baseline run and a new one.

In: two `Results` and the user's `Criteria`, given to `comparison.compare`. Out: a `Comparison` (`verdicts.py`), with
a verdict for each case. Nothing here imports torch.

`matching.py` pairs the rows. `estimates.py` gives each change in time a variance, with the noise between runs from
`noise.py`, and `significance.py` tests it. The gate adds its repeats through `pooling.py`. `compiled.py` compares two
inspections. docs/method.md has the equations, and `benchmarks/replay.py` measures what each rule buys.
"""
