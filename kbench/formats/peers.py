"""Other people's kernels for an operator, to measure against: eager torch's, torch.compile's and FlagGems'."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

from ..model.backends import BACKENDS, COMPILE, FLAGGEMS, TORCH, TRITON
from ..model.implementation import Implementation, Rules
from ..model.op import Op, PerCase, Table
from ..model.parameters import is_module
from ..model.sweeps import Case


class Peer(Implementation):
    """It runs only when it is named. It is not compiled ahead, and its failures are not shrunk."""

    @property
    def device_type(self) -> str | None:
        return BACKENDS[self.name].device_type


class EagerTorch(Peer):
    rules = first_rules = Rules(strict=True)

    def load(self) -> Callable[..., Any]:
        return self.table.load().timed_reference

    def declines(self, case: Case) -> str | None:
        return None


class TorchCompile(Peer):
    def load(self) -> Callable[..., Any]:
        reference = self.table.load().timed_reference
        if isinstance(reference, PerCase):
            return PerCase(lambda *for_what: _compiled(reference.make(*for_what)))
        return _compiled(reference)

    def missing_requirement(self) -> str | None:
        import torch

        from ..kernels._shared.backends import missing_requirement

        return missing_requirement(TRITON if torch.cuda.is_available() else "cpu")

    def reset(self) -> None:
        """Code that was compiled for an aligned tensor would serve a misaligned one too, by copying it."""
        if dynamo := sys.modules.get("torch._dynamo"):
            dynamo.reset()


class FlagGems(Peer):
    def load(self) -> Callable[..., Any]:
        """Called directly. `flag_gems.enable()` would replace the reference and the control too."""
        library, name = importlib.import_module("flag_gems"), _name_in_torch(self.table.load()) or ""

        def lacking(*args: Any, **kwargs: Any) -> Any:
            raise NotImplementedError(f"FlagGems {library.__version__} has no {name}")

        function: Callable[..., Any] = getattr(library, name, lacking)
        return function

    def missing_requirement(self) -> str | None:
        from ..kernels._shared.backends import missing_requirement

        return missing_requirement(TRITON) if importlib.util.find_spec("flag_gems") else "it is not installed"


PEER_CLASSES: dict[str, type[Peer]] = {TORCH: EagerTorch, COMPILE: TorchCompile, FLAGGEMS: FlagGems}


def peers_of(table: Table) -> list[Peer]:
    return [
        make(table, name) for name, make in PEER_CLASSES.items() if name != FLAGGEMS or _name_in_torch(table.load())
    ]


def _compiled(reference: Callable[..., Any]) -> Callable[..., Any]:
    """One graph with static shapes. In pieces, eager code would be timed in its name."""
    import torch
    from torch._dynamo.exc import Unsupported, UserError
    from torch._inductor import config

    config.compile_threads = 1  # a pool of compilers would still be starting while the first cases are timed
    function = torch.compile(reference, dynamic=False, fullgraph=True)

    if is_module(reference):  # it must stay one, to be given the case's parameters
        return function

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except (Unsupported, UserError) as error:
            reason = str(error).strip().partition("\n")[0]
        raise NotImplementedError(f"torch.compile cannot make one graph of this call ({reason})")

    return call


def _name_in_torch(op: Op) -> str | None:
    """FlagGems names its functions after torch's, so a reference of any other origin has no counterpart there."""
    import torch

    name = getattr(op.reference, "__name__", "")
    return name if any(getattr(owner, name, None) is op.reference for owner in (torch, torch.Tensor)) else None
