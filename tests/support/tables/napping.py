"""An operator whose kernel sleeps. The gate's tests commit it to a repository, then edit it."""

import os
import time

from kbench.spec import Call, Op, Tensor, sweep

NAPS_S = {"slowed": 0.0001, "broken": 0, "dropped": 0}
WRONG = None


def kernel(x, role, backend):
    if role == "slowed" and (log := os.environ.get("NAP_LOG")):
        with open(log, "a") as file:  # noqa: PTH123
            print(os.getpid(), os.getppid(), file=file)
    time.sleep(NAPS_S[role])
    return x + 1 + (role == WRONG)


OP = Op(
    reference=lambda x, role: x + 1,
    kernel=kernel,
    backends=["cpu"],
    sweeps=[sweep("nap", role=list(NAPS_S), call=lambda role: Call(Tensor((4,), "fp32"), role))],
)
