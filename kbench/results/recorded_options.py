"""Parses the `selection` and `settings` columns into a form in which those of two runs can be compared."""

import json
from contextlib import suppress
from typing import Any


def options_of(cell: str) -> dict[str, Any]:
    """Returns the options in a `selection` or `settings` cell by their JSON keys, or {} if it is not a JSON object.

    Lists are sorted, since the order of filters does not matter. The device is left out, since a row has its hardware.
    """
    with suppress(ValueError, AttributeError, RecursionError):
        return {
            key: sorted(value, key=str) if isinstance(value, list) else value
            for key, value in json.loads(cell).items()
            if key != "device"
        }
    return {}
