"""Matches the keys of a table's `precision={...}` with the outputs of a call."""

from collections.abc import Collection, Iterator, Mapping

from ..calls.inputs import Arguments
from ..calls.invocation import gradient_names
from ..model.call import RESULT
from ..model.errors import unknown
from ..model.op import Precision


def by_output(declared: Precision, arguments: Arguments, outputs: Collection[str]) -> Precision:
    """Returns a precision whose keys, if it has any, are the names in `outputs`. Raises for a key that names nothing.

    An input's name stands for its gradient in a backward, and for the input itself if the operator writes it.
    """
    if not isinstance(declared, Mapping):
        return declared
    spellings = {name: set(_spellings_of_result(name)) for name in outputs}
    gradients = gradient_names(arguments)
    for name, slot in arguments.slots.items():
        own = {name, slot.title, slot.parameter} - {""}
        spellings.setdefault(name, set()).update(own)
        if name in gradients:
            spellings.setdefault(gradients[name], set()).update(own, [gradients[name]], (f"{x}.grad" for x in own))
    known = set(arguments.call.positional).union(*spellings.values())
    for key in declared:
        # Another case of the table may return more, and a backward does not see the forward's results.
        may_be_elsewhere = (isinstance(key, int) and key >= 0) or str(key).startswith(("result", "the gradient of "))
        if key not in known and not (may_be_elsewhere or arguments.parts.incoming):
            raise unknown("name in precision", str(key), sorted(map(str, known)))
    return {name: each for name in outputs for key, each in declared.items() if key in spellings[name]}


def _spellings_of_result(name: str) -> Iterator[str | int]:
    """Yields the keys that mean an output, such as "result[1]" and 1, or "result['lse']" and "lse"."""
    yield name
    if name == RESULT:
        yield from ("result", 0)
    elif name.startswith("result"):
        field = name.removeprefix("result").strip(".[]'")
        yield from ("result", int(field) if field.isdecimal() else field)
