"""Other people's kernels for an operator, to measure against: eager torch's, torch.compile's and FlagGems'."""

import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

from .._compat.torch_compile import compile_in_this_process, graph_break_errors
from ..model.backends import BACKENDS, COMPILE, FLAGGEMS, TORCH, TRITON
from ..model.implementation import Implementation, Rules
from ..model.op import Op, PerCase, Table
from ..model.parameters import is_module
from ..model.sweeps import Case


class Peer(Implementation):
    """Another library's implementation of an operator, to compare with.

    It runs only when `--backend` names it. It is not built ahead of time, and its failures are not shrunk.
    """

    @property
    def device_type(self) -> str | None:
        return BACKENDS[self.name].device_type


class EagerTorch(Peer):
    """The table's own torch code, run as a backend."""

    rules = first_rules = Rules(strict=True)

    def load(self) -> Callable[..., Any]:
        return self.table.load().timed_reference

    def declines(self, case: Case) -> str | None:
        return None


class TorchCompile(Peer):
    """The table's torch code under `torch.compile`."""

    def load(self) -> Callable[..., Any]:
        reference = self.table.load().timed_reference
        if isinstance(reference, PerCase):
            return PerCase(lambda case, device, seed: _compiled(reference.make(case, device, seed)))
        return _compiled(reference)

    def missing_requirement(self) -> str | None:
        import torch

        from ..kernels._shared.backends import missing_requirement

        return missing_requirement(TRITON if torch.cuda.is_available() else "cpu")

    def reset(self) -> None:
        """Drops all compiled code, or that for an aligned tensor would serve a misaligned one by copying it."""
        from .._compat.runtime import loaded_dynamo

        if dynamo := loaded_dynamo():
            dynamo.reset()


class FlagGems(Peer):
    """The function of the same name in FlagGems, a library of Triton kernels for torch's operators."""

    def load(self) -> Callable[..., Any]:
        """Returns FlagGems' function itself, since `flag_gems.enable()` would replace torch's reference too."""
        library, name = importlib.import_module("flag_gems"), _name_in_torch(self.table.load()) or ""

        def not_implemented(*args: Any, **kwargs: Any) -> Any:
            raise NotImplementedError(f"FlagGems {library.__version__} has no {name}")

        function: Callable[..., Any] = getattr(library, name, not_implemented)
        return function

    def missing_requirement(self) -> str | None:
        from ..kernels._shared.backends import missing_requirement

        return missing_requirement(TRITON) if importlib.util.find_spec("flag_gems") else "it is not installed"


PEER_CLASSES: dict[str, type[Peer]] = {TORCH: EagerTorch, COMPILE: TorchCompile, FLAGGEMS: FlagGems}


def peers_of(table: Table) -> list[Peer]:
    """Returns the peers that can implement a table. FlagGems is one only if the reference is a function of torch."""
    return [
        make(table, name) for name, make in PEER_CLASSES.items() if name != FLAGGEMS or _name_in_torch(table.load())
    ]


def _compiled(reference: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles a reference as one graph with static shapes. A graph break raises NotImplementedError.

    If breaks were allowed, eager code would be timed under the name of `torch.compile`.
    """
    import torch

    compile_in_this_process()  # a pool of compilers would still be starting while the first cases are timed
    function = torch.compile(reference, dynamic=False, fullgraph=True)

    if is_module(reference):  # it must stay one, to be given the case's parameters
        return function

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except graph_break_errors() as error:
            reason = str(error).strip().partition("\n")[0]
        raise NotImplementedError(f"torch.compile cannot make one graph of this call ({reason})")

    return call


def _name_in_torch(op: Op) -> str | None:
    """Returns the reference's name if it is a function of `torch` or a method of `torch.Tensor`, or else None."""
    import torch

    name = getattr(op.reference, "__name__", "")
    return name if any(getattr(owner, name, None) is op.reference for owner in (torch, torch.Tensor)) else None
