"""Builds the table of `torch:NAME`, with a case for each of the operator's OpInfo samples in several layouts."""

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

from ..._compat.opinfo import all_opinfos, reseeds_on_every_call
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
_MAIN_DTYPES = ("fp32", "bf16")  # others get their layout variants in the full suite
_RARE_DTYPES = (*dtypes.FP8, *dtypes.COMPLEX)  # only in the full suite, since few kernels take them
_OTHER_LAYOUTS = ("transposed", "channels-last", "stepped", "padded", "misaligned")
_MAX_SAMPLES_PER_DTYPE = 300  # bounds the run time of the operators that have the most samples
_MAX_LABEL_CHARACTERS = 80  # of the arguments in a case's id, so that the id stays readable
_DRAWS_PER_SEED = 16  # spaces the seeds apart, so that the first draws of two seeds differ

Sample = tuple[tuple[Any, ...], dict[str, Any]]  # args and kwargs, with real tensors


@cache
def _find_opinfos(name: str) -> list[Any]:
    """Returns an operator's plain OpInfo, or all of its variants if it has none. Raises UsageError if it is unknown."""
    op_db = all_opinfos()
    for spelling in (name, name := name.removeprefix("torch."), f"nn.functional.{name.removeprefix('F.')}"):
        found = [each for each in op_db if each.name == spelling]
        if found := found or [each for each in op_db if spelling in (alias.name for alias in each.aliases)]:
            return [each for each in found if not each.variant_test_name] or found
    raise unknown("torch operator", name, sorted({each.name.removeprefix("nn.functional.") for each in op_db}))


@cache
def make_table(name: str) -> Op:
    """Returns the `Op` of `torch:NAME`. Raises UsageError if the operator is unknown or cannot be checked."""
    infos = _find_opinfos(name)
    if "empty" in infos[0].name:
        raise UsageError(f"torch:{name} has no one right answer to check a kernel against")
    reference = infos[0].op
    if reseeds_on_every_call(reference):
        with suppress(AttributeError):  # take torch's own function, or its randomness would go unnoticed
            reference = reduce(getattr, infos[0].name.split("."), torch)
    support = {
        dtype: devices
        for dtype in _DTYPES
        if (devices := [kind for kind in ("cpu", "cuda") if dtypes.to_torch(dtype) in infos[0].supported_dtypes(kind)])
    }
    main = (
        [each for each in _MAIN_DTYPES if each in support]
        or [x for x in support if x not in _RARE_DTYPES][-1:]
        or [*support]
    )
    sweeps = [
        *(each for dtype, devices in support.items() for each in _sample_sweeps(name, dtype, devices, dtype in main)),
        *plain_sweeps(infos[0], reference, support, main),
    ]
    if not sweeps:
        raise UsageError(f"torch:{name} has no sample with a tensor of a dtype that kbench can make")
    return Op(reference, sweeps=[_in_full_suite(each) if _is_rare(each) else each for each in sweeps])


def _is_rare(made: Sweep) -> bool:
    return (made.filed_under or made.axes["dtype"][0]) in _RARE_DTYPES


def _in_full_suite(made: Sweep) -> Sweep:
    return replace(made, suites=dict.fromkeys(made.suites, "full"))


def _sample_sweeps(op_name: str, dtype: str, devices: list[str], is_main: bool) -> Iterator[Sweep]:
    """Yields an untimed sweep of one case for each sample of a dtype, in each layout that changes its strides."""
    seen: Counter[str] = Counter()
    for index, sample in enumerate(_samples(op_name, dtype, 0)):
        tensors = _tensors(sample)
        if not tensors or not all(map(_can_be_made, tensors)):
            continue
        words = [
            "sample",
            format_shape(tuple(tensors[0].shape)),
            dtype,
            _label_arguments(sample)[:_MAX_LABEL_CHARACTERS],
        ]
        name = "/".join(filter(None, words))
        seen[name] += 1
        if seen[name] > 1:
            name += f"/n{seen[name]}"
        for layout in ("contiguous", *_OTHER_LAYOUTS):
            if layout == "contiguous" or any(is_distinct(layout, tuple(each.shape)) for each in tensors):
                if layout == "contiguous":
                    suites = dict.fromkeys(devices, "smoke" if is_main else "default")
                else:
                    suites = dict.fromkeys(devices, "default" if is_main else "full")
                call = partial(_call, op_name, dtype, index, layout, is_main and layout == "contiguous")
                made = sweep(name if layout == "contiguous" else f"{name}/{layout}", call=call, suite=suites)
                yield replace(made, timed=False, filed_under=dtype, optional_backward=True)


def _label_arguments(sample: Sample) -> str:
    """Returns the part of a case's id that spells a sample's arguments, apart from its first tensor."""
    args, kwargs = nested.replace_leaves(sample, lambda x: format_shape(tuple(x.shape)) if torch.is_tensor(x) else x)
    named = {
        f"arg{place}": each for place, each in enumerate(args, 1) if place > 1 or not torch.is_tensor(sample[0][0])
    }
    named |= {f"{name} ": each for name, each in kwargs.items()}  # the space keeps `dtype` from being taken for an axis
    return "/".join(label(name, each).replace(" ", "").replace("'", "") for name, each in named.items())


def _call(op_name: str, dtype: str, index: int, layout: str, with_gradients: bool) -> Call:
    """Describes the sample with this index as a `Call`, whose tensors hold the sample's own values."""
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
    """Returns the positions of a sample's tensors that require a gradient in torch's own tests."""
    if not (dtypes.has_gradients(dtype) and all(info.supports_autograd for info in _find_opinfos(op_name))):
        return []
    plain, tracked = _samples(op_name, dtype, 0), _samples(op_name, dtype, 0, requires_grad=True)
    if len(plain) != len(tracked) or _signature(plain[index]) != _signature(tracked[index]):
        return []
    return [position for position, each in enumerate(_tensors(tracked[index])) if each.requires_grad]


def _values(op_name: str, dtype: str, index: int, position: int, seed: int, draw: int) -> torch.Tensor:
    """Returns one tensor of a sample, drawn again for a seed. If that changes the sample's shapes, seed 0 is used."""
    first, redrawn = _samples(op_name, dtype, 0), _samples(op_name, dtype, (seed * _DRAWS_PER_SEED + draw) % 2**32)
    same_form = len(first) == len(redrawn) and _signature(first[index]) == _signature(redrawn[index])
    return _tensors((redrawn if same_form else first)[index])[position]


def _signature(sample: Sample) -> str:
    """Returns text that is equal for two samples if they differ only in their tensors' values."""
    return repr(nested.replace_leaves(sample, lambda x: (x.shape, x.dtype) if torch.is_tensor(x) else x))


@cache
def _samples(op_name: str, dtype: str, seed: int, requires_grad: bool = False) -> list[Sample]:
    """Returns an operator's samples for a dtype and a seed. They are drawn on the CPU, to be the same everywhere."""
    made: list[Sample] = []
    with torch.random.fork_rng([]), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        seeders: list[Callable[[int], object]] = [torch.default_generator.manual_seed, random.seed, np.random.seed]
        for info in _find_opinfos(op_name):
            for seeder in seeders:
                seeder(seed)
            with suppress(RuntimeError, NotImplementedError):  # a dtype that only a GPU has may be beyond the CPU
                samples = info.sample_inputs_func(info, "cpu", dtypes.to_torch(dtype), requires_grad)
                for each in islice(samples, _MAX_SAMPLES_PER_DTYPE):
                    made.append(((each.input, *each.args), dict(each.kwargs)))
    return made


def _tensors(sample: Sample) -> list[torch.Tensor]:
    """Returns the distinct tensors in a sample."""
    return list({id(each): each for each in nested.leaves(sample) if torch.is_tensor(each)}.values())


def _can_be_made(tensor: torch.Tensor) -> bool:
    """Whether a sample's tensor is dense and has a dtype that kbench supports."""
    return tensor.layout is torch.strided and tensor.dtype in map(dtypes.to_torch, _DTYPES)
