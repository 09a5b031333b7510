"""What the audit found at one comparison, as plain data that pytest-xdist can send between processes."""

from enum import Enum
from typing import Any, NamedTuple

from ..model.detail import REMARKS, describe
from ..model.outcome import Cause, Location, Outcome, Remark
from ..results.schema import Row


class Kind(str, Enum):
    """The kinds of finding, the worst first."""

    WRONG = "wrong"
    VACUOUS = "vacuous"
    TF32 = "tf32"
    LOOSE = "loose"
    FLAKY = "flaky"
    NOT_AUDITED = "not audited"
    FAULT = "kbench's fault"


REMARK_OF = {
    Kind.VACUOUS: Remark.VACUOUS_ASSERTION,
    Kind.TF32: Remark.TF32,
    Kind.LOOSE: Remark.LOOSE_ASSERTION,
    Kind.FLAKY: Remark.FLAKY_ASSERTION,
}


class Finding(NamedTuple):
    """The verdict on one comparison, or on a fault of a kernel's that needs none, such as a stray write."""

    place: str  # FILE:LINE
    kinds: tuple[Kind, ...] = ()  # none if the kernel is right and the assertion is sound
    detail: str = ""  # for a wrong kernel the diagnosis, and for no audit the reason
    cause: str = ""
    dtype: str = ""
    shape: str = ""
    margin: float | None = None
    passes_error: float = 0.0  # the largest relative error that a loose assertion was seen to pass
    tolerance: tuple[float, float] | None = None  # an atol and an rtol that would do
    is_comparison: bool = True

    @classmethod
    def of(cls, outcome: Outcome, location: Location | None) -> "Finding":
        """Returns the finding for an outcome that is no pass."""
        assert outcome.cause
        kind = Kind.NOT_AUDITED if outcome.cause is Cause.NOT_AUDITED else Kind.WRONG
        return cls(place_of(location), (kind,), describe(outcome), outcome.cause.value, margin=outcome.margin)

    @classmethod
    def from_json(cls, fields: list[Any]) -> "Finding":
        found = cls(*fields)
        return found._replace(kinds=tuple(map(Kind, found.kinds)))

    def to_json(self) -> list[Any]:
        return list(self._replace(kinds=[each.value for each in self.kinds]))  # type: ignore[arg-type]

    @property
    def is_audited(self) -> bool:
        return not {Kind.NOT_AUDITED, Kind.FAULT}.intersection(self.kinds)

    def words(self, kind: Kind) -> str:
        """Describes one of its kinds, with a tolerance that would do if the assertion is at fault."""
        if kind not in REMARK_OF:
            return self.detail
        what = REMARKS[REMARK_OF[kind]]
        if kind is Kind.LOOSE:
            what = f"the assertion would also pass a result that is {100 * self.passes_error:g}% too large"
        has_advice = self.tolerance and kind is not Kind.TF32
        return "{}; atol={:g}, rtol={:g} would do".format(what, *self.tolerance or ()) if has_advice else what

    def row(self, file: str, case: str, **run_columns: Any) -> Row:
        cause = Cause(self.cause) if self.cause else None
        return Row(
            op=file,
            case=case,
            backend="kernel",
            dtype=self.dtype,
            shape=self.shape,
            status=cause.status if cause else "pass",
            cause=self.cause,
            detail="; ".join(map(self.words, self.kinds)),
            margin=self.margin,
            location=self.place,
            remarks=" ".join(REMARK_OF[each].value for each in self.kinds if each in REMARK_OF),
            **run_columns,
        )


def place_of(location: Location | None) -> str:
    return f"{location.file}:{location.line}" if location else ""


def not_audited(reason: str, location: Location | None) -> Finding:
    return Finding.of(Outcome(Cause.NOT_AUDITED, reason), location)
