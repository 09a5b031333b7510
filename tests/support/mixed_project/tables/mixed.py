"""Many small cases, with each status among them. Its kernel needs a module and a file from elsewhere."""

import os
import sys
import time
from pathlib import Path

from kbench.spec import Call, Op, Tensor, sweep

sys.path.append(str(Path(__file__).parent / "../lib"))


def kernel(x, number):
    from stepping import step

    if log := os.environ.get("SWEEP_LOG"):
        with Path(log).open("a") as file:
            print(number, __file__, file=file)
    time.sleep(float(os.environ.get("SWEEP_NAP_S", 0)))
    if number == 11:
        raise NotImplementedError
    if number == 17:
        os._exit(3)
    return x + step() + (number == 23)


OP = Op(
    reference=lambda x, number: x + 1,
    impls={"mine": kernel},
    sweeps=[sweep("n", number=range(60), call=lambda number: Call(Tensor((4,), "fp32", values="large"), number))],
)
