"""OpInfo, the database of operators and sample inputs in torch's own tests. Importing this module loads no torch."""

import importlib
import warnings
from typing import Any

OPINFO_MODULE = "torch.testing._internal.common_methods_invocations"


def all_opinfos() -> list[Any]:
    """Returns torch's `op_db`, the list of every OpInfo. The first call takes seconds."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        infos: list[Any] = importlib.import_module(OPINFO_MODULE).op_db
    unfreeze_backend_flags()
    return infos


def unfreeze_backend_flags() -> None:
    """Allows flags such as `torch.backends.cudnn.allow_tf32` to be set again, which importing OpInfo forbids."""
    import torch

    torch.backends.flags_frozen.__globals__["__allow_nonbracketed_mutation_flag"] = True


def is_elementwise(info: Any) -> bool:
    """Whether an OpInfo describes a unary or binary elementwise operator."""
    return type(info).__name__ in ("UnaryUfuncInfo", "BinaryUfuncInfo")


def reseeds_on_every_call(function: object) -> bool:
    """Whether an OpInfo's `op` is a wrapper that resets the random seed, and so makes a random operator repeatable."""
    return "wrapper_set_seed" in getattr(getattr(function, "__code__", None), "co_names", ())


def second_parameter_names(aten_name: str) -> list[str]:
    """Returns the name of the second parameter in each overload of an ATen operator, leaving out `out` arguments."""
    import torch

    packet = getattr(torch.ops.aten, aten_name, None)
    if not packet:
        return []
    signatures = [getattr(packet, each)._schema.arguments for each in packet.overloads()]
    return [each[1].name for each in signatures if len(each) > 1 and not each[1].is_out]
