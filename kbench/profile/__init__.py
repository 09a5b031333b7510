"""`kbench profile`: says why a kernel is slow, and finds its best configuration.

In: a `Runner` and a job whose case it has passed. Out: the `Step`s of a call from `timeline.py`, and a `Tuning` from
`tuning.py`. Those two run in a worker, through `tasks.py`. `counters.py` adds ncu's figures, `findings.py` names the
largest causes, and `cover.py` picks configurations for all cases together.
"""
