"""Decides whether a kernel's outputs are right: a reference, its inputs and those outputs go in; a verdict comes out.

    reference = ReferenceOutputs(run, inputs, run(inputs()), Leniency())
    for name, difference in reference.compare(got, Effort()):
        is_wrong = difference.wrong is not None

The reference is recorded once as a graph (`recording`), and all else is done on that graph. An answer that is unique
must be bit-equal (`uniqueness`). Any other is compared with a replay in float64 (`float64`), within a tolerance
(`tolerance`) that comes from replays with simulated rounding (`rounding`). Quantisation steps, tied indices and the
winners of a scatter are the kernel's choice (`choices`, `winners`). A large call is compared piece by piece (`part`).

`summarise` says where the wrong elements lie, and `elements` has bitwise comparisons that need little memory.
docs/method.md gives the rules. In its symbols, `exact` is y, `expected` r, `got` g, `spread` sigma and `unit` t. An
`Allowance` holds t for every element of an output, with the limits of the three tests.
"""

from .part import Effort, Leniency
from .reference_outputs import ReferenceOutputs
from .whereabouts import summarise

__all__ = ["Effort", "Leniency", "ReferenceOutputs", "summarise"]
