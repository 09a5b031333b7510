"""The GPU architectures that a CUDA solution is compiled for, by nvcc's numbers: 90 is compute capability 9.0."""

import re
from collections.abc import Sequence

B200 = 100


def targets_in(flags: Sequence[str]) -> list[str]:
    """Returns the targets that nvcc's flags name: machine code such as `sm_100a`, and PTX such as `compute_80`."""
    found = []
    for flag in " ".join(flags).split():
        is_gencode = "code=" in flag
        names = re.findall(r"(?:sm|compute)_\d+[af]?", flag.rpartition("code=")[2])
        found += names
        if not is_gencode:  # -arch embeds PTX as well as machine code
            found += [each.replace("sm", "compute") for each in names]
    return list(dict.fromkeys(found))


def can_run(target: str, gpu: int) -> bool:
    """Whether a GPU can run code that was compiled for a target such as `sm_90a` or `compute_80`.

    Plain PTX runs on any later GPU, and a target that ends in `a` only on that one. Any other runs on the later GPUs of
    the same major version.
    """
    kind, _, version = target.partition("_")
    number = int(version.rstrip("af"))
    if version.endswith("a"):
        return gpu == number
    return gpu >= number and ((kind == "compute" and version.isdecimal()) or gpu // 10 == number // 10)


def target_for(gpu: int) -> str:
    """Returns a GPU's most specific target, which instructions such as `wgmma` and `tcgen05` need."""
    return f"{gpu}a" if gpu >= 90 else str(gpu)
