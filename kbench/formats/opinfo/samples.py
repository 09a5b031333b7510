"""A table for `torch:NAME`, made of PyTorch's OpInfo samples."""

import random
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial, reduce
from itertools import islice
from typing import Any

import numpy as np
import torch

from ...loading.importing import unfreeze_backend_flags
from ...model import dtypes, nested
from ...model.axes import label
from ...model.call import Call, Tensor
from ...model.errors import UsageError, unknown
from ...model.layouts import format_shape, is_distinct
from ...model.op import Op
from ...model.sweeps import Sweep, sweep
from ...model.values import Given
from .plain_calls import plain_sweeps

_DTYPES = (*dtypes.FLOATS, *dtypes.INTEGERS, "bool", *dtypes.FP8, *dtypes.COMPLEX)
_MAIN = ("fp32", "bf16")  # others get their layout variants in the full suite
_RARE = (*dtypes.FP8, *dtypes.COMPLEX)  # only in the full suite, since few kernels take them
_VARIANTS = ("transposed", "channels-last", "stepped", "padded", "misaligned")
_MOST_SAMPLES = 300  # for each dtype
_LONGEST_LABEL = 80

Sample = tuple[tuple[Any, ...], dict[str, Any]]


@cache
def find(name: str) -> list[Any]:
    """An operator's OpInfos: the plain one, or else each variant."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from torch.testing._internal.common_methods_invocations import op_db

    unfreeze_backend_flags()
    for spelling in (name, name := name.removeprefix("torch."), f"nn.functional.{name.removeprefix('F.')}"):
        found = [each for each in op_db if each.name == spelling]
        if found := found or [each for each in op_db if spelling in (alias.name for alias in each.aliases)]:
            return [each for each in found if not each.variant_test_name] or found
    raise unknown("torch operator", name, sorted({each.name.removeprefix("nn.functional.") for each in op_db}))


@cache
def make_table(name: str) -> Op:
    infos = find(name)
    if "empty" in infos[0].name:
        raise UsageError(f"torch:{name} has no one right answer to check a kernel against")
    reference = infos[0].op
    if "wrapper_set_seed" in getattr(getattr(reference, "__code__", None), "co_names", ()):
        with suppress(AttributeError):  # unwrapped, a call that draws random numbers is seen to
            reference = reduce(getattr, infos[0].name.split("."), torch)
    support = {
        dtype: kinds
        for dtype in _DTYPES
        if (kinds := [kind for kind in ("cpu", "cuda") if dtypes.to_torch(dtype) in infos[0].supported_dtypes(kind)])
    }
    main = [each for each in _MAIN if each in support] or [x for x in support if x not in _RARE][-1:] or [*support]
    sweeps = [
        *(each for dtype, kinds in support.items() for each in _sample_sweeps(name, dtype, kinds, dtype in main)),
        *plain_sweeps(infos[0], reference, support, main),
    ]
    if not sweeps:
        raise UsageError(f"torch:{name} has no sample with a tensor of a dtype that kbench can make")
    return Op(reference, sweeps=[_in_full_suite(each) if _is_rare(each) else each for each in sweeps])


def _is_rare(made: Sweep) -> bool:
    return (made.filed_under or made.axes["dtype"][0]) in _RARE


def _in_full_suite(made: Sweep) -> Sweep:
    return replace(made, suites=dict.fromkeys(made.suites, "full"))


def _sample_sweeps(op_name: str, dtype: str, kinds: list[str], is_main: bool) -> Iterator[Sweep]:
    seen: Counter[str] = Counter()
    for index, sample in enumerate(_samples(op_name, dtype, 0)):
        tensors = _tensors(sample)
        if not tensors or not all(map(_can_be_made, tensors)):
            continue
        words = ["sample", format_shape(tuple(tensors[0].shape)), dtype, _describe(sample)[:_LONGEST_LABEL]]
        name = "/".join(filter(None, words))
        seen[name] += 1
        name += f"/n{seen[name]}" * (seen[name] > 1)  # samples that read alike
        for layout in ("contiguous", *_VARIANTS):
            if layout == "contiguous" or any(is_distinct(layout, tuple(each.shape)) for each in tensors):
                suite = "smoke" if is_main and layout == "contiguous" else "default"
                suites = dict.fromkeys(kinds, suite if is_main or layout == "contiguous" else "full")
                call = partial(_call, op_name, dtype, index, layout, is_main and layout == "contiguous")
                made = sweep(name if layout == "contiguous" else f"{name}/{layout}", call=call, suite=suites)
                yield replace(made, timed=False, filed_under=dtype, optional_backward=True)


def _describe(sample: Sample) -> str:
    """All of a sample but its first tensor."""
    args, kwargs = nested.replace_leaves(sample, lambda x: format_shape(tuple(x.shape)) if torch.is_tensor(x) else x)
    named = {
        f"arg{place}": each for place, each in enumerate(args, 1) if place > 1 or not torch.is_tensor(sample[0][0])
    }
    named |= {f"{name} ": each for name, each in kwargs.items()}  # the space keeps `dtype` from being taken for an axis
    return "/".join(label(name, each).replace(" ", "").replace("'", "") for name, each in named.items())


def _call(op_name: str, dtype: str, index: int, layout: str, with_gradients: bool) -> Call:
    sample = _samples(op_name, dtype, 0)[index]
    differentiable = _differentiable(op_name, dtype, index) if with_gradients else []
    specs = {
        id(tensor): Tensor(
            tuple(tensor.shape),
            str(tensor.dtype),
            layout if is_distinct(layout, tuple(tensor.shape)) else "contiguous",
            Given(partial(_values, op_name, dtype, index, position)),
            requires_grad=position in differentiable,
        )
        for position, tensor in enumerate(_tensors(sample))
    }
    args, kwargs = nested.replace_leaves(sample, lambda each: specs.get(id(each), each))
    return Call(*args, **kwargs)


def _differentiable(op_name: str, dtype: str, index: int) -> list[int]:
    """The positions of the tensors that have a gradient in torch's own tests."""
    if not (dtypes.has_gradients(dtype) and all(info.supports_autograd for info in find(op_name))):
        return []
    plain, tracked = _samples(op_name, dtype, 0), _samples(op_name, dtype, 0, requires_grad=True)
    if len(plain) != len(tracked) or _outline(plain[index]) != _outline(tracked[index]):
        return []
    return [position for position, each in enumerate(_tensors(tracked[index])) if each.requires_grad]


def _values(op_name: str, dtype: str, index: int, position: int, seed: int, draw: int) -> torch.Tensor:
    """From the samples of another seed, if this one keeps its form there."""
    first, redrawn = _samples(op_name, dtype, 0), _samples(op_name, dtype, (seed * 16 + draw) % 2**32)
    same_form = len(first) == len(redrawn) and _outline(first[index]) == _outline(redrawn[index])
    return _tensors((redrawn if same_form else first)[index])[position]


def _outline(sample: Sample) -> str:
    return repr(nested.replace_leaves(sample, lambda x: (x.shape, x.dtype) if torch.is_tensor(x) else x))


@cache
def _samples(op_name: str, dtype: str, seed: int, requires_grad: bool = False) -> list[Sample]:
    """Always drawn on the CPU, so that a case is the same on every machine."""
    made: list[Sample] = []
    with torch.random.fork_rng([]), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        seeders: list[Callable[[int], object]] = [torch.default_generator.manual_seed, random.seed, np.random.seed]
        for info in find(op_name):
            for seeder in seeders:
                seeder(seed)
            with suppress(RuntimeError, NotImplementedError):  # a dtype that only a GPU has may be beyond the CPU
                samples = info.sample_inputs_func(info, "cpu", dtypes.to_torch(dtype), requires_grad)
                for each in islice(samples, _MOST_SAMPLES):
                    made.append(((each.input, *each.args), dict(each.kwargs)))
    return made


def _tensors(sample: Sample) -> list[torch.Tensor]:
    return list({id(each): each for each in nested.leaves(sample) if torch.is_tensor(each)}.values())


def _can_be_made(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.strided and tensor.dtype in map(dtypes.to_torch, _DTYPES)
