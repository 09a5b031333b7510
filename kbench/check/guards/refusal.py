"""Calls that the reference refuses, as a sweep with `raises=` declares."""

from ...model.outcome import Cause
from ...model.stops import WrongResult
from ...model.sweeps import Case
from ..series import KernelCall
from .guard import Guard
from .inputs import require_same_input_form, require_same_input_values


class Refusal(Guard):
    """Fails a kernel that accepts such a call. A strict one must also raise torch's type, and write nothing."""

    @staticmethod
    def applies_to(case: Case) -> bool:
        return bool(case.raises)

    def inspect(self, call: KernelCall) -> None:
        got, expected, strict = call.observed.result, call.expected.result, call.fixture.rules.strict
        kind = type(expected).__name__
        if not isinstance(got, Exception):
            raise WrongResult(Cause.WRONG_REFUSAL, f"accepted a call that torch refuses with {kind}: {expected}")
        if strict and type(got) is not type(expected):
            raise WrongResult(Cause.WRONG_REFUSAL, f"raised {type(got).__name__} where torch raises {kind}: {got}")
        require_same_input_form(call)
        if strict:
            require_same_input_values(call, excepted=())
