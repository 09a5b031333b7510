"""The runs of a reference in float64 that show what rounding can do to one call. Each is made when first needed."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import cached_property, partial

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..calls.dispatch import holds_floats
from ..calls.indices import checked_indices
from ..calls.inputs import Arguments, is_inexact
from ..calls.memory import is_out_of_memory, require_room
from ..calls.outputs import Outputs
from . import elements
from .allowance import ROUNDING
from .dtypes_used import DtypesUsed
from .pieces import Run
from .simulation import (
    InFloat64,
    WithCastsNoted,
    WithRoundedConstant,
    WithRoundedIntermediates,
    WithRoundedLogSumExp,
    WithWeightsWidened,
    widened,
)

Change = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # of an input, given it as it was and in float64
Term = tuple[Arguments, dict[str, float]]  # arguments, and what each of their outputs counts for

PROBES = 4

_MAX_CONSTANTS = 8
_BYTES_PER_ELEMENT = 32  # of a call's tensors, with their intermediates


class SimulatedRuns:
    """Runs a reference in float64, exactly and with simulated rounding, and caches the outputs."""

    def __init__(
        self,
        reference: Run,
        inputs: Arguments,
        expected: Outputs,
        terms: Sequence[Term] = (),
        is_stressed: bool = False,
    ) -> None:
        """Prepares the runs. With `terms`, each output is their sum, and `inputs` is never widened whole."""
        self._reference, self._inputs = reference, inputs
        self.expected = {name: each for name, each in expected.items() if each.is_floating_point()}
        self.is_stressed = is_stressed
        self.is_backward = bool(inputs.parts.incoming)
        self._terms = terms or [(inputs, {})]
        self.floats = [x for x in inputs.tensors().values() if x.numel() and holds_floats(x)]
        self._deviations: dict[tuple[float, int], Outputs] = {}
        self._by_constants: dict[float, list[Outputs]] = {}
        self._as_written: dict[float, Outputs] = {}
        self._coarsest: dict[str, float] = {}

    @cached_property
    def exact(self) -> Outputs:
        """The outputs in float64, or no outputs if the reference cannot run in float64."""
        tensors = [*self._terms[0][0].tensors().values(), *self.expected.values()]
        require_room(_BYTES_PER_ELEMENT * sum(each.numel() for each in tensors), tensors[-1].device)
        mode = WithCastsNoted()
        return self._run(lambda: mode, seen=lambda name, x: self._coarsest.setdefault(name, mode.coarsest_behind(x)))

    def exact_output(self, name: str, window: elements.Window = ()) -> torch.Tensor:
        """Returns a window of one output in float64, or the reference's own if it cannot run in float64."""
        return self.exact.get(name, self.expected[name])[window].double()

    def coarsest_cast(self, name: str) -> float:
        """The rounding of the narrowest dtype that the reference names on its way to that output."""
        return self._coarsest.get(name, 0.0) if self.exact else 0.0

    @cached_property
    def mirrored(self) -> Outputs:
        """The float64 outputs for negated inputs."""
        return self._compact(self._run(InFloat64, lambda original, wide: wide.neg_()))

    def jittered(self) -> Outputs:
        """Returns the float64 outputs for inputs with tiny noise added, which moves them off ties and zeros."""

        def jitter(original: torch.Tensor, wide: torch.Tensor) -> torch.Tensor:
            noise = torch.randn(wide.shape, dtype=torch.float64, device="cpu", generator=generator).to(wide.device)
            return wide.nan_to_num(torch.nan, 1e30, -1e30) * (1 + 1e-12 * noise) + 1e-30 * noise

        generator = torch.Generator("cpu").manual_seed(0)
        return self._run(InFloat64, jitter)

    def deviations(self, rounding: float, seed: int, is_free: bool) -> Outputs:
        """Returns the errors that rounding each input and intermediate causes. `is_free` rounds running sums too."""
        if (rounding, seed) not in self._deviations:
            self._deviations[rounding, seed] = self._from_exact(self._with_roundings(rounding, seed, is_free))
        return self._deviations[rounding, seed]

    def as_written(self, rounding: float, is_free: bool) -> Outputs:
        """Returns the errors that rounding every step to nearest even causes, as the dtype itself would."""
        if rounding not in self._as_written:
            self._as_written[rounding] = self._from_exact(self._with_roundings(rounding, None, is_free))
        return self._as_written[rounding]

    def by_constants(self, rounding: float) -> list[Outputs]:
        """Returns the errors that rounding each constant of the reference causes, one constant at a time."""
        if rounding not in self._by_constants:
            survey = WithRoundedConstant(rounding)
            self._run(lambda: survey)
            modes = [partial(WithRoundedConstant, rounding, each) for each in list(survey.inexact)[:_MAX_CONSTANTS]]
            self._by_constants[rounding] = [self._from_exact(self._run(each)) for each in modes]
        return self._by_constants[rounding]

    def terms(self, name: str) -> int:
        """Estimates how many input elements contribute to one output element, up to PROBES times too high."""
        count, most = self.expected[name].numel(), 1
        for tensor, reached in self._reached:
            if name in reached:
                most = max(most, min(reached[name] * tensor.numel() // count, tensor.numel()))
            else:
                most = max(most, *tensor.shape, 1)
        return most

    def is_sum(self, name: str) -> bool:
        return self.terms(name) > 4 * PROBES or any(name not in reached for _, reached in self._reached)

    @cached_property
    def dtypes_used(self) -> DtypesUsed:
        copies = self._terms[0][0].changed(torch.clone)
        with suppress(Exception), (used := DtypesUsed()):  # a copy need not have what the reference insists on
            self._reference(copies)
        return used

    @cached_property
    def largest_input(self) -> float:
        parts = (x[each] for x in self.floats for each in elements.windows(x.shape))
        return max((float(finite(widened(each).abs()).max()) for each in parts), default=0.0)

    @cached_property
    def _reached(self) -> list[tuple[torch.Tensor, dict[str, int]]]:
        """Each input, with the number of elements of each output that a few NaNs in it spread to."""

        def with_nans(chosen: torch.Tensor, original: torch.Tensor, wide: torch.Tensor) -> torch.Tensor:
            if (original.data_ptr(), original.stride()) == (chosen.data_ptr(), chosen.stride()):  # or its first piece
                wide = wide.contiguous()
                for probe in range(PROBES):  # spread by the golden ratio, over rows and columns alike
                    wide.view(-1)[int(probe * 0.618034 % 1 * wide.numel())] = torch.nan
            return wide

        def count(probed: Outputs) -> dict[str, int]:
            return {name: elements.how_many(x.isnan() & ~self.exact_output(name).isnan()) for name, x in probed.items()}

        return [(each, count(self._run(InFloat64, partial(with_nans, each)))) for each in self.floats]

    def _with_roundings(self, rounding: float, seed: int | None, is_free: bool) -> Outputs:
        def is_narrow(dtype: torch.dtype) -> bool:
            return torch.finfo(dtype).eps / 2 >= rounding

        def make_mode() -> InFloat64:
            modes.append(
                (WithRoundedLogSumExp if self.is_stressed else WithRoundedIntermediates)(rounding, seed, rounds_sums)
            )
            return modes[-1]

        def round_input(original: torch.Tensor, wide: torch.Tensor) -> torch.Tensor:
            """Rounds an input. Two that are narrow already count together as one rounding of their product."""
            is_exact = is_narrow(original.dtype) and not is_free
            share = 0.5**0.5 if is_exact and len(self.floats) > 1 else 1
            return wide.add_(finite(modes[-1].round(wide).sub_(wide)), alpha=share)

        modes: list[WithRoundedIntermediates] = []
        is_free = is_free or rounding <= ROUNDING["fp32"]
        rounds_sums = is_free or any(map(is_narrow, self.dtypes_used.of_sums))
        return self._run(make_mode, round_input)

    def _from_exact(self, outputs: Outputs) -> Outputs:
        return self._compact({name: x - self.exact_output(name) for name, x in outputs.items()})

    def _compact(self, outputs: Outputs) -> Outputs:
        """Returns large outputs in a narrower dtype, to save memory. Only their magnitudes are needed."""

        def dtype_of(name: str) -> torch.dtype:
            if self.expected[name].dtype is torch.float64 or self.expected[name].numel() <= elements.WINDOW // 16:
                return torch.float64
            return torch.bfloat16 if self.expected[name].numel() > elements.LARGE else torch.float32

        return {name: each.to(dtype_of(name)) for name, each in outputs.items()}

    def _run(
        self,
        make_mode: Callable[[], InFloat64],
        change: Change = lambda original, wide: wide,
        seen: Callable[[str, torch.Tensor], object] = lambda name, output: None,
    ) -> Outputs:
        """Runs the reference in float64 under a mode.

        Returns the outputs that kept their shape, or none if it raised.
        """
        total: Outputs = {}
        for arguments, factors in self._terms:
            mode = make_mode()
            try:
                wide = arguments.changed(partial(_changed, change))
                # A float that was negated or made NaN may become an index.
                indices = checked_indices(wide, always=True) if make_mode is InFloat64 else nullcontext()
                with indices, sdpa_kernel(SDPBackend.MATH), WithWeightsWidened(), mode:  # fused attention hides steps
                    outputs = self._reference(wide)
                del wide
                kept = {name: outputs[name] for name, x in self.expected.items() if outputs[name].shape == x.shape}
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                return {}
            for name, each in kept.items():
                seen(name, each)
                total[name] = total.get(name, 0) + factors[name] * each.double() if factors else each.double()
        return total


def finite(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.nan_to_num(0, 0, 0)


def _changed(change: Change, original: torch.Tensor) -> torch.Tensor:
    """Returns a changed float64 copy of an input. fp8 stays fp8, since a reference may cast to an input's dtype."""
    if not holds_floats(original):
        return original.clone()
    wide = change(original, widened(original.detach(), copy=True))
    return wide if is_inexact(original) else wide.to(original.dtype)
