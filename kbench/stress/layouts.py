"""The stress rule for kernels that assume contiguous or aligned memory."""

from collections.abc import Iterator

from ..model.layouts import STRIDED_LAYOUTS
from ..model.sweeps import Case
from .edits import with_layout
from .rule import Derived, Rule


class Layouts(Rule):
    """Derives a case for each non-contiguous layout, in which every tensor that can have that layout has it."""

    name = "layouts"
    changes_form = True

    def derive(self, case: Case) -> Iterator[Derived]:
        for layout in STRIDED_LAYOUTS:
            if changed := with_layout(case, layout):
                yield Derived(layout, changed)
