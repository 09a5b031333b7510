"""`torch.ops.kbench.add_constant`."""

from typing import Any

import torch

from .._shared.form import Form
from .._shared.operands import as_scalar, require_tensor
from .._shared.operators import call, define, define_writing
from . import host

_PARAMETERS = "Tensor src, Scalar constant, *, str? backend=None"


def add_constant(src: Any, constant: Any, out: Any = None, backend: str | None = None) -> torch.Tensor:
    return call("add_constant", "", (require_tensor(src, "src"), as_scalar(constant, "constant")), out, backend=backend)


def _form(src: torch.Tensor, constant: Any, **options: Any) -> Form:
    return host.check(src, constant, **options).form


def _vmap(info: Any, dims: Any, src: torch.Tensor, constant: Any, **options: Any) -> tuple[torch.Tensor, int]:
    return add_constant(src, constant, **options), dims[0]


define(f"add_constant({_PARAMETERS})", host.run, _form, _vmap)
define_writing(f"add_constant.out({_PARAMETERS}, Tensor(a!) out)", host.run, _form)
