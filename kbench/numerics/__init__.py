"""Decides whether a kernel's outputs are right: a reference, its inputs and those outputs go in; a verdict comes out.

    reference = OutputsInPieces(run, inputs, run(inputs()), Leniency())
    for name, difference in reference.compare(got, Effort()):
        is_wrong = difference.wrong is not None

An answer that is unique must be bit-equal (`uniqueness`). Any other is compared with float64, within a tolerance that
is derived from the reference (`derived`). `summarise` says where the wrong elements lie, and `elements` has bitwise
comparisons that need little memory. docs/method.md gives the rules.
"""

from .large import OutputsInPieces
from .reference_outputs import Effort, Leniency, ReferenceOutputs
from .whereabouts import summarise

__all__ = ["Effort", "Leniency", "OutputsInPieces", "ReferenceOutputs", "summarise"]
