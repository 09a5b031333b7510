"""The interface of a `--stress` rule, and the bookkeeping that is done for every rule."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple

from ..model.axes import label
from ..model.sweeps import STRESS_LABEL, Case, Stress
from .edits import dimensions


class Derived(NamedTuple):
    """One case that a stress rule has derived from a listed case."""

    name: str  # ends the case's id, as in `stress=zero-rows`
    case: Case  # a changed copy of the listed case; its id is replaced afterwards
    masks: bool = False  # it puts -inf into an input, so a -inf in the reference's result is meaningful


class Rule(ABC):
    """One way in which `--stress` derives cases from a case that a table lists.

    A rule changes the description of a call, usually with the functions in `edits.py`:

        class Constant(Rule):
            name = "constant"
            changes_form = False

            def derive(self, case: Case) -> Iterator[Derived]:
                if inputs := free_floats(case):
                    yield Derived("all-ones", with_values(case, inputs, lambda x: x.new_ones(x.shape)))

    Ids, backward cases and selection are handled for it. A derived case is checked with one guarded call, against the
    reference on the same inputs, and is not timed.

    A rule need not know the operator. Its case is skipped as `meaningless` if the reference raises, or gives a NaN or
    an overflow (see `check/meaning.py`). But a rule must keep the preconditions that a reference does not check, such
    as that an input is sorted, or a correct kernel will fail.
    """

    name: ClassVar[str]  # as in the first column of the table in docs/stress.md

    # How the rule's cases are judged.
    # True: sizes or strides change, and values do not. The usual tolerance applies, and a kernel that refuses the
    #     call with an AssertionError or a ValueError is skipped.
    # False: values change, and may be ill-conditioned. The tolerance is four times as wide, bias is not tested, and
    #     the case is skipped if the reference itself loses its precision. A kernel may not refuse the call.
    changes_form: ClassVar[bool]

    @abstractmethod
    def derive(self, case: Case) -> Iterator[Derived]:
        """Yields the cases that this rule derives from a listed one, or nothing if the rule does not apply to it.

        `case` is a forward call that is meant to succeed, with at least one tensor, and it is not empty. Every worker
        derives the cases again, so the result must be deterministic. This is called for thousands of cases, so it
        should make no tensor.

        Each name must differ from the others of this case, those of other rules included, and have no comma, slash or
        space. Of the listed cases that differ only in sizes, layouts and values, one is run for each name. So leave
        the listed case's own sizes out of a name, or every one of them will be run.
        """


def apply_rules(rules: Sequence[Rule], case: Case) -> Iterator[Case]:
    """Yields the cases that the rules derive from a listed one, each with its id and its `Stress` filled in."""
    if case.raises or case.stress or case.sweep.drop_in or not case.call.tensors or not case.elements:
        return
    family = _family_of(case)
    for rule in rules:
        for each in rule.derive(case):
            stress = Stress(each.name, changes_form=rule.changes_form, masks=each.masks, family=family, origin=case.id)
            yield replace(each.case, id=f"{case.id}{STRESS_LABEL}{each.name}", stress=stress)


def _family_of(case: Case) -> Hashable:
    """Returns a key that is equal for cases which differ only in their sizes, layouts and values."""
    varied = {"layout", "values", *(each.axis for each in dimensions(case))}
    options = tuple(label(axis, value) for axis, value in case.point.items() if axis not in varied)
    tensors = tuple((each.dtype, len(each.shape), each.requires_grad) for each in case.call.tensors)
    return options, tensors, len(case.call.args), tuple(case.call.kwargs)
