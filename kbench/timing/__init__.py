"""Times a kernel against its control, which is the reference in eager torch.

In: `measure.measure` takes a `Checker` whose case has passed. Out: a `Timing`, with the rounds of both sides, the
bytes and FLOPs of the call, and the machine's peak rates. It raises `WrongResult` for an impossibly short time.

`rounds.py` is the sampling loop that the timers share: `cpu.py` (wall clock), `gpu.py` (CUDA events) and `trace.py`
(CUPTI). `ceiling.py` and `flops.py` measure the two limits of the roofline. `lock.py` and `disturbance.py` deal with
other users of the device. Neither this package itself nor `rounds.py` imports torch.
"""
