"""The `selection` and `settings` cells, in a form in which two runs can be held against each other."""

import json
from contextlib import suppress
from typing import Any


def options_of(cell: str) -> dict[str, Any]:
    """The order of filters does not matter, nor does the device's name: the row has its hardware."""
    with suppress(ValueError, AttributeError, RecursionError):
        given = json.loads(cell).items()
        return {name: sorted(x, key=str) if isinstance(x, list) else x for name, x in given if name != "device"}
    return {}
