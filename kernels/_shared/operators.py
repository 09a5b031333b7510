"""Registers a kernel under `torch.ops.kbench`. The real operator and the fake one share the kernel's checks.

Overloads are named as torch's are, such as `sub.Scalar` and `sub.out`. A call goes through its operator only if
something has to see it: a tracer, a transform, a dispatch mode, a subclass, or a meta or fake tensor.
"""

from collections.abc import Callable
from typing import Any

import torch

from .._compat.dispatcher import below_autograd, hidden_from_dynamo, needs_derivative
from .._compat.torch_internals import increment_versions
from . import outputs
from .form import Form
from .operands import require_tensor
from .strides import same

Kernel = Callable[..., Any]  # takes an operator's arguments

_LIBRARY = torch.library.Library("kbench", "DEF")
_STAND_INS = {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}

OPERATORS: Any = torch.ops.kbench


def define(
    signature: str, run: Kernel, form: Callable[..., Form], vmap: Kernel, differentiate: Kernel | None = None
) -> None:
    """Registers an operator that returns a new tensor. `differentiate` runs instead if a derivative is needed."""

    def fake(*args: Any, **kwargs: Any) -> Any:
        return _without_values(form, args, kwargs).empty()

    operator = _define(f"{signature} -> Tensor", run, fake, differentiate)
    torch.library.register_vmap(operator, vmap, lib=_LIBRARY)


def define_writing(
    signature: str,
    run: Kernel,
    form: Callable[..., Form | None],
    vmap: Kernel | None = None,
    differentiate: Kernel | None = None,
) -> None:
    """Registers an operator that writes to `out`, or else to its first argument.

    It returns nothing, or torch could not trace it. `form` gives what `out` is resized to, if anything. `vmap` takes
    batched tensors.
    """

    def write(*args: Any, **kwargs: Any) -> None:
        increment_versions((run(*args, **kwargs),))

    def fake(*args: Any, **kwargs: Any) -> None:
        written, wanted = kwargs.get("out", args[0]), _without_values(form, args, kwargs)
        if wanted and not same(written.shape, wanted.shape):
            outputs.resize(written, wanted.shape, wanted.strides)

    operator = _define(f"{signature} -> ()", write, fake, differentiate)
    if vmap:
        _LIBRARY.impl(operator, vmap, "FuncTorchBatched")


def _define(schema: str, run: Kernel, fake: Kernel, differentiate: Kernel | None) -> Any:
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    name, _, overload = schema.partition("(")[0].partition(".")
    operator = getattr(getattr(OPERATORS, name), overload or "default")

    @hidden_from_dynamo
    def autograd(*args: Any, **kwargs: Any) -> Any:
        if differentiate and any(map(needs_derivative, (*args, *kwargs.values()))):
            return differentiate(*args, **kwargs)
        with below_autograd():
            return operator(*args, **kwargs)

    _LIBRARY.impl(operator, hidden_from_dynamo(run), "CompositeExplicitAutograd")
    _LIBRARY.impl(operator, autograd, "Autograd")
    for key in ("Negative", "Conjugate", "ZeroTensor"):  # the kernels resolve these views themselves
        _LIBRARY.impl(operator, torch.library.fallthrough_kernel, key)
    torch.library.register_fake(operator, fake, lib=_LIBRARY)
    return operator


def _without_values(rules: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls `rules` with a constant for each symbolic number, so that no traced graph depends on its value."""

    def typical(value: Any) -> Any:
        return _STAND_INS.get(type(value), value)

    return rules(*map(typical, args), **{name: typical(each) for name, each in kwargs.items() if name != "backend"})


def call(name: str, overload: str, args: tuple[Any, ...], out: Any, **options: Any) -> torch.Tensor:
    """Calls an overload of `torch.ops.kbench`, or its `out` variant if `out` is given, and returns the result."""
    if not isinstance(backend := options["backend"], str | None):
        raise TypeError(f"backend must be a string or None, not {type(backend).__name__}")
    overloads = getattr(OPERATORS, name)
    returning = getattr(overloads, overload or "default")
    if out is None:
        return returning(*args, **options)  # type: ignore[no-any-return]
    if torch.compiler.is_compiling() and require_tensor(out, "out").numel() == 0:
        out.resize_(returning(*args, **options).shape)  # a traced operator cannot resize
    getattr(overloads, out_overload(overload))(*args, **options, out=require_tensor(out, "out"))
    return out  # type: ignore[no-any-return]


def out_overload(overload: str) -> str:
    return f"{overload}_out" if overload else "out"


def batch_first(tensor: torch.Tensor, dim: int | None, size: int) -> torch.Tensor:
    """Returns a tensor with its vmap batch dimension first. One that has none is expanded to `size`."""
    return tensor.expand(size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)


def like_one_example(value: Any, dim: int | None) -> Any:
    """Returns a meta tensor that promotes as one example of a vmap batch does. An unbatched value is unchanged."""
    if dim is None:
        return value
    return torch.empty((1,) * (value.dim() - 1), dtype=value.dtype, device="meta")
