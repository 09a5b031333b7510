"""Decides whether a kernel is right on one case.

In: a `Fixture`, which is an operator, a case, a kernel and a device. Out: `Checker.check()` returns, or raises
`WrongResult` with the cause and the evidence, or `Skipped` if the case cannot be judged.

`series.py` calls the kernel several times and shows each call to the guards. Each guard in `guards/` looks for one
kind of fault; start there to add one. `in_process/` does the same for `assert_matches`, on the caller's own tensors.
"""
