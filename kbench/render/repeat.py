"""Builds the command line that runs one row of a result file again."""

import shlex
from contextlib import suppress
from typing import Any

from ..model.backends import BACKENDS
from ..model.errors import UsageError
from ..model.options import OPTIONS, SELECTION_OPTIONS, SETTINGS_OPTIONS, Option, json_values
from ..model.outcome import ALL_EARLIER
from ..model.selection import Selection
from ..model.sweeps import STRESS_LABEL
from ..results.recorded_options import options_of
from ..results.schema import Row

# The command names the case first and then the kernel. The other options follow as they are declared.
_LEADING = ("ops", "k", "dtype", "layout", "suite", "shard", "shape", "stress", "cases", "impl", "backend", "set")


def repeat_command(row: Row) -> str:
    """Returns the shell command that runs a row again, or "" for a row that kbench did not write."""
    selection = None
    with suppress(ValueError, UsageError, RecursionError):
        selection = Selection.from_json(row.selection)
    if not (selection and (row.device or row.target) and (row.backend in BACKENDS or selection.has_user_code)):
        return ""

    # Start from the run's own options, by keyword, and narrow them to this row.
    recorded = json_values(SELECTION_OPTIONS, selection)
    values = {each.keyword: recorded[each.json_key] for each in SELECTION_OPTIONS}
    values.update(_case_options(row, selection))
    values.update(_kernel_options(row, selection))
    values.update(target=row.target or None, device=_device_option(row, selection))
    if not row.target:
        values.update(_changed_settings(row), seed=row.seed)

    options = {each.keyword: each for each in OPTIONS}
    words = ["kbench", "inspect" if row.target else "run"]
    for keyword in dict.fromkeys([*_LEADING, *options]):
        words += _words(options[keyword], values.get(keyword))
    return shlex.join(words)


def _case_options(row: Row, selection: Selection) -> dict[str, Any]:
    """Returns the options that select only the row's case, and any case that must run before it to make it fail."""
    if row.after == ALL_EARLIER:
        return {}
    values = {
        "ops": row.op,
        "k": [row.after, row.case] if row.after else row.case,
        "stress": selection.stress and STRESS_LABEL in row.after + row.case,
        **dict.fromkeys(["dtype", "layout", "suite", "shard"]),
    }
    if selection.shapes and not row.after:  # it may be a shape that no table lists
        values["shape"] = row.shape
    return values


def _kernel_options(row: Row, selection: Selection) -> dict[str, str | None]:
    """Returns the `--impl` or the `--backend` that selects only the row's kernel."""
    impls = (each.argument for each in selection.impls_for(row.op) if each.name == row.backend)
    impl = row.solution or next(impls, None)
    return {"impl": impl, "backend": None if impl else row.backend}


def _device_option(row: Row, selection: Selection) -> str | None:
    """Returns the row's device, or None where the command would use it without being told."""
    if row.target or row.device == "cuda:0":
        return None
    if row.backend in BACKENDS and not selection.has_user_code:
        return None if BACKENDS[row.backend].device_type == "cpu" else row.device
    return row.device if selection.device else None


def _changed_settings(row: Row) -> dict[str, Any]:
    """Returns the row's settings that differ from their defaults, leaving out switches, which only skip work."""
    recorded = options_of(row.settings)
    changed = {}
    for option in SETTINGS_OPTIONS:
        value = recorded.get(option.json_key)
        if not option.is_switch and isinstance(value, option.type.cli_type) and value != option.default:
            changed[option.keyword] = value
    return changed


def _words(option: Option, value: Any) -> list[str]:
    """Returns the command-line words that give an option one value or a list of values."""
    if value is None or value is False:
        return []
    if option.is_switch:
        return [option.flag]
    words = []
    for each in value if isinstance(value, list | tuple) else [value]:
        if not option.is_positional:
            words.append(option.flag)
        words.append(f"{each:g}" if isinstance(each, float) else str(each))
    return words
