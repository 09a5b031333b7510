"""The GPU architectures that a CUDA solution is compiled for, by nvcc's numbers: 90 is compute capability 9.0."""

import re
from collections.abc import Sequence

B200 = 100


def targets_in(flags: Sequence[str]) -> list[str]:
    """Returns the architectures that nvcc's flags name, such as `100a`."""
    return re.findall(r"(?:sm|compute)_(\d+[af]?)", " ".join(flags))


def can_run(target: str, gpu: int) -> bool:
    """Whether code for `target` may run on a GPU. With `a` it needs that very one, and with `f` one of its family."""
    number = int(target.rstrip("af"))
    if target.endswith("a"):
        return gpu == number
    return gpu >= number and (not target.endswith("f") or gpu // 10 == number // 10)


def target_for(gpu: int) -> str:
    """Returns a GPU's most specific target, which instructions such as `wgmma` and `tcgen05` need."""
    return f"{gpu}a" if gpu >= 90 else str(gpu)
