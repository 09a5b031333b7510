"""One operator inside a worker that has stand-ins for a GPU: call a case, and say what it launched."""

from collections.abc import Callable

import torch

from .. import catalog, dtypes
from ..catalog import Table
from ..faults import NoVerdict
from ..inputs import Inputs
from ..own import blame, signature
from ..results.kernels import format_kernels
from ..results.schema import DETAIL_LIMIT, READ_ZEROS, Status
from ..runner.messages import Outcome, Setup
from ..spec import Case, Tensor
from ..text import one_line
from . import stand_ins


class Inspection:
    def __init__(self, table: Table, setup: Setup, announce: Callable[[str], None]) -> None:
        assert setup.target
        self._tensors, self._driver = stand_ins.install(setup.target, setup.warms_up)
        self._backend, self._announce = setup.backend, announce
        self._kernel = setup.backend.kernel(catalog.load(table))

    def run(self, case: Case) -> Outcome:
        self._announce("compiling")
        self._driver.launched.clear()
        self._tensors.reads, self._tensors.refusal = 0, None
        try:
            if self._backend.is_foreign and (reason := signature.misfit(self._kernel, case.call)):
                raise NoVerdict(reason)
            Inputs(case.call, {spec: _buffer(spec) for spec in case.call.tensors}).apply(self._kernel)
        except NoVerdict as reason:
            return Outcome("skip", str(reason))
        except Exception as error:
            status, detail = self._after_exception(error, case)
            return Outcome(status, one_line(detail, DETAIL_LIMIT))
        if not self._driver.launched:
            return Outcome("skip", "it launches no Triton kernel" + f"; {READ_ZEROS}" * bool(self._tensors.reads))
        kernels = format_kernels(self._driver.launched.values())
        return Outcome("pass", READ_ZEROS * bool(self._tensors.reads), kernels=kernels)

    def _after_exception(self, error: Exception, case: Case) -> tuple[Status, str]:
        cause, place = blame.root_cause(error), blame.where(error)
        said = one_line(blame.message(cause), 400)
        told = f": {said}" * bool(said) + f" ({place})" * bool(place)
        if kernel := _kernel_that_failed(error):
            return "error", f"{type(cause).__name__} while compiling {kernel}{told}"
        if error is self._tensors.refusal or self._tensors.reads:
            return "skip", f"it needs real tensors: {type(cause).__name__}: {one_line(said, 100)} ({place})"
        if self._backend.is_foreign and (reason := signature.declined(cause, self._kernel, case.call)):
            return "skip", reason
        return "error", f"{type(cause).__name__} while preparing the launch{told}"


def _buffer(spec: Tensor) -> torch.Tensor:
    make = torch.zeros if spec.on_cpu else torch.empty
    device = "cpu" if spec.on_cpu else "meta"
    return make(spec.placement.buffer_elements, dtype=dtypes.to_torch(spec.dtype), device=device)


def _kernel_that_failed(error: Exception) -> str | None:
    """The Triton kernel whose launch raised, if one did."""
    trace = error.__traceback__
    while trace:
        frame, trace = trace.tb_frame, trace.tb_next
        if frame.f_globals.get("__name__") in ("triton.runtime.jit", "triton.compiler.compiler"):
            owner = frame.f_locals.get("self")
            if name := getattr(owner, "__name__", None) or getattr(owner, "name", None):
                return str(name)
    return None
