"""An operator whose kernel sleeps. The gate's tests commit it to a repository, then edit it."""

import os
import time

from kbench.spec import Call, Op, Tensor, sweep

NAPS_S = {"slowed": 0.0001, "spoilt": 0, "dropped": 0}
WRONG = None


def kernel(x, name, backend):
    if name == "slowed" and (log := os.environ.get("NAP_LOG")):
        with open(log, "a") as file:  # noqa: PTH123
            print(os.getpid(), file=file)
    time.sleep(NAPS_S[name])
    return x + 1 + (name == WRONG)


OP = Op(
    reference=lambda x, name: x + 1,
    kernel=kernel,
    backends=["cpu"],
    sweeps=[sweep("nap", name=list(NAPS_S), call=lambda name: Call(Tensor((4,), "fp32"), name))],
)
