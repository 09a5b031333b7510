"""What the harness knows about each backend."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from .spec import Op

REFERENCE = "torch"


@dataclass(frozen=True)
class Backend:
    name: str
    summary: str
    device_type: str | None  # None runs wherever the run does
    default: bool = True
    interpreted: bool = False  # never timed, and needs a process started for it
    max_elements: int | None = None

    def serves(self, op: Op) -> bool:
        return self.name == REFERENCE or self.name in op.backends

    def kernel(self, op: Op) -> Callable[..., Any]:
        return (op.control or op.reference) if self.name == REFERENCE else partial(op.kernel, backend=self.name)

    def missing_requirement(self) -> str | None:
        from .kernels._shared.backends import missing_requirement

        return None if self.name == REFERENCE else missing_requirement(self.name)


BACKENDS = {
    backend.name: backend
    for backend in (
        Backend("triton", "Triton kernels on a GPU", "cuda"),
        Backend("cuda", "CUDA C++", "cuda"),
        Backend("cpu", "vectorised C++ with OpenMP", "cpu"),
        Backend("interpret", "Triton's interpreter, checked only", "cpu", interpreted=True, max_elements=2**16),
        Backend(REFERENCE, "eager torch, against itself", None, default=False),
    )
}
