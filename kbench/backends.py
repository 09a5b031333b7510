"""What the harness knows about each backend."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from .own.impls import Impl
from .spec import Op

REFERENCE, TRITON, COMPILE, FLAGGEMS = "torch", "triton", "compile", "flaggems"
MAX_INTERPRETED = 2**16  # elements of a case


@dataclass(frozen=True)
class Backend:
    name: str
    summary: str
    device_type: str | None  # None runs wherever the run does
    default: bool = True
    interpreted: bool = False  # never timed, and needs a process started for it
    max_elements: int | None = None
    own: bool = False  # a user's: named by `impl`, or else in an operator's `impls`
    impl: Impl | None = None
    peer: bool = False  # another project's

    @property
    def is_foreign(self) -> bool:
        """It need not copy torch's habits, and may decline a call."""
        return self.own or self.peer

    def serves(self, op: Op) -> bool:
        if self.peer:
            from . import peers

            return self.name == COMPILE or peers.name_in_torch(op) is not None
        return self.name == REFERENCE or self.name in op.backends

    def kernel(self, op: Op) -> Callable[..., Any]:
        if self.impl:
            from .own.loading import load_impl

            return load_impl(self.impl)
        if self.own:
            return op.impls[self.name]
        if self.peer:
            from . import peers

            return peers.compiled(op) if self.name == COMPILE else peers.of_flaggems(op)
        if self.name == REFERENCE:
            return op.control or op.reference
        assert op.kernel
        return partial(op.kernel, backend=self.name)

    def missing_requirement(self) -> str | None:
        from . import peers
        from .kernels._shared.backends import missing_requirement

        if self.peer:
            return peers.compile_problem() if self.name == COMPILE else peers.flaggems_problem()
        return None if self.own or self.name == REFERENCE else missing_requirement(self.name)


def own_backend(name: str, impl: Impl | None = None) -> Backend:
    return Backend(name, impl.target if impl else "", None, own=True, impl=impl)


BACKENDS = {
    backend.name: backend
    for backend in (
        Backend(TRITON, "Triton kernels on a GPU", "cuda"),
        Backend("cuda", "CUDA C++", "cuda"),
        Backend("cpu", "vectorised C++ with OpenMP", "cpu"),
        Backend(
            "interpret", "Triton's interpreter, checked only", "cpu", interpreted=True, max_elements=MAX_INTERPRETED
        ),
        Backend(REFERENCE, "eager torch, against itself", None, default=False),
        Backend(COMPILE, "torch.compile, static shapes", None, default=False, peer=True),
        Backend(FLAGGEMS, "FlagGems' Triton kernels", "cuda", default=False, peer=True),
    )
}

# A user's kernel may have the name of a peer, and then takes its place.
RESERVED = frozenset(name for name, backend in BACKENDS.items() if not backend.peer)
