"""The types of option: how each is parsed from the command line or from Python, and how a result file stores it."""

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

from . import dtypes
from .axes import choices, spell
from .errors import UsageError, one_of
from .layouts import Shape, format_shape, parse_shape
from .op import PRECISIONS, Axes
from .shards import parse_shard
from .sweeps import SUITES

MAX_JOBS = 256  # more than the cores of a large server, and few enough that a typo cannot start thousands of processes
MAX_SEED = 2**32 - 1  # the range of seeds that NumPy's and torch's generators both accept


@dataclass(frozen=True)
class OptionType:
    """Converts an option's value from what the user gave, and to and from the JSON in a result file."""

    parse: Callable[[str, Any], Any]  # takes the flag, for messages, and what was given; raises UsageError
    cli_type: type = str  # what the command line converts each word to; bool makes the option a switch
    repeats: bool = False  # whether the flag may be given several times
    to_json: Callable[[Any], Any] = lambda value: value
    from_json: Callable[[Any], Any] = lambda stored: str(stored) if stored else None  # may raise ValueError


def single(parse_text: Callable[[str], Any]) -> OptionType:
    """Makes the type of an option that takes one piece of text. Its value is None if it is not given."""

    def parse(flag: str, given: Any) -> Any:
        return None if given is None else parse_text(_as_text(flag, given))

    return OptionType(parse)


def comma_list(parse_word: Callable[[str], Any]) -> OptionType:
    """Makes the type of an option that repeats and takes commas. Its value is a tuple without duplicates."""

    def parse(flag: str, given: Any) -> tuple[Any, ...]:
        return tuple(dict.fromkeys(map(parse_word, _split_at_commas(flag, given))))

    return OptionType(parse, repeats=True, from_json=_read_texts)


def as_texts(flag: str, given: Any) -> list[str]:
    """Converts None, one value or an iterable of values to a list of strings."""
    if given is None:
        return []
    if isinstance(given, Iterable) and not isinstance(given, str):
        return [_as_text(flag, each) for each in given]
    return [_as_text(flag, given)]


def parse_devices(flag: str, given: Any) -> tuple[str, ...]:
    """Returns the distinct devices that were named, each as "cpu" or "cuda:N"."""
    devices = tuple(dict.fromkeys(map(_parse_device, _split_at_commas(flag, given))))
    if len(devices) > 1 and "cpu" in devices:
        raise UsageError(f"{flag} takes the CPU or GPUs, whose workers would disturb it; run twice and `kbench merge`")
    return devices


def parse_axes(assignments: Iterable[str]) -> Axes:
    """Parses the NAME=VALUE texts of `--set`. An axis that is set twice gets the values of both."""
    axes: dict[str, list[str]] = {}
    for each in assignments:
        axis, _, listed = each.partition("=")
        texts = [text.strip() for text in listed.split(",")]
        if not (axis.strip().isidentifier() and all(texts)):
            raise UsageError(f"--set takes NAME=VALUE, as in m=4096 or m=1,2,3, not {each[:40]!r}")
        axes.setdefault(axis.strip(), []).extend(texts)
    return tuple((axis, tuple(dict.fromkeys(texts))) for axis, texts in sorted(axes.items()))


def format_axes(axes: Axes) -> list[str]:
    """Returns the NAME=VALUE texts that `--set` would take for these axes."""
    return [f"{axis}={','.join(texts)}" for axis, texts in axes]


def _as_text(flag: str, given: Any) -> str:
    """Converts a string, a path, or a torch dtype or device to a string. Raises UsageError for anything else."""
    is_dtype_or_device = type(given).__module__ == "torch" and not callable(given)
    if isinstance(given, str | os.PathLike) or is_dtype_or_device:
        return str(given)
    hint = "; a worker imports the kernel, so name it as FILE.py:FUNCTION" if flag == "--impl" else ""
    raise UsageError(f"{flag} takes text, not {type(given).__name__}{hint}")


def _split_at_commas(flag: str, given: Any) -> list[str]:
    texts = as_texts(flag, given)
    words = [word.strip() for text in texts for word in text.split(",") if word.strip()]
    if texts and not words:  # an unset shell variable must not select everything
        raise UsageError(f"{flag} is empty")
    return words


def _parse_device(text: str) -> str:
    match = re.fullmatch(r"cpu|cuda(?::([0-9]{1,3}))?", text.lower())
    if not match:
        raise UsageError(f"unknown device {text[:40]!r}; use cpu, cuda or cuda:N")
    return "cpu" if match[0] == "cpu" else f"cuda:{int(match[1] or 0)}"


def _parse_first_device(flag: str, given: Any) -> str | None:
    return next(iter(parse_devices(flag, given)), None)


def _parse_shapes(flag: str, given: Any) -> tuple[Shape, ...]:
    return tuple(dict.fromkeys(map(parse_shape, _split_at_commas(flag, _shapes_as_text(given)))))


def _shapes_as_text(given: Any) -> Any:
    """Converts Python shapes to the command line's spelling: 7 to "7", and [(3, 4), (5,)] to ["3x4", "5"]."""
    if isinstance(given, Integral):
        return str(given)
    if not isinstance(given, tuple | list) or given == []:
        return given
    if all(isinstance(size, Integral) for size in given):
        return format_shape(tuple(given))
    return [_shapes_as_text(each) for each in given]


def _parse_assignments(flag: str, given: Any) -> Axes:
    """Parses `--set`, which Python may also give as a dict from each axis to a value or a list of values."""
    if not isinstance(given, Mapping):
        return parse_axes(as_texts(flag, given))
    assignments = []
    try:
        for axis, value in given.items():
            values = [value] if isinstance(value, tuple) else choices(axis, value)  # a tuple is one shape
            assignments.append(f"{axis}={','.join(spell(axis, each) for each in values)}")
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from None
    return parse_axes(assignments)


def _parse_precision(text: str) -> str:
    """Returns one of PRECISIONS. Those that are dtypes may be spelt in any way that `--dtype` takes."""
    with suppress(UsageError):
        text = dtypes.parse(text)
    return one_of("precision", text.strip(), PRECISIONS)


def _parse_seed(flag: str, given: Any) -> int:
    if not (isinstance(given, Integral) and 0 <= int(given) <= MAX_SEED):
        raise UsageError(f"{flag} takes a number from 0 to {MAX_SEED}")
    return int(given)


def _parse_job_count(flag: str, given: Any) -> int | None:
    if given is None:
        return None
    if not (isinstance(given, Integral) and 1 <= int(given) <= MAX_JOBS):
        raise UsageError(f"{flag} takes a number from 1 to {MAX_JOBS}")
    return int(given)


def _parse_seconds(flag: str, given: Any) -> float:
    if not (isinstance(given, Real) and 0 <= float(given) < math.inf):
        raise UsageError(f"{flag} takes a number of seconds, not {_format_given(given)}")
    return float(given)


def _parse_positive_seconds(flag: str, given: Any) -> float:
    if not (isinstance(given, Real) and 0 < float(given) < math.inf):
        raise UsageError(f"{flag} takes a positive number of seconds, not {_format_given(given)}")
    return float(given)


def _format_given(given: Any) -> str:
    return f"{given:g}" if isinstance(given, float) else repr(given)[:40]


def _read_texts(stored: Any) -> tuple[str, ...]:
    """Converts a JSON list of strings to a tuple. Raises ValueError for any other JSON."""
    if not (isinstance(stored, list) and all(isinstance(each, str) for each in stored)):
        raise ValueError(stored)
    return tuple(stored)


def _read_entry_points(stored: Any) -> tuple[tuple[str, ...], ...]:
    """Converts the JSON of `--impl`, which has a list of strings for each `EntryPoint`, to tuples."""
    if not isinstance(stored, list):
        raise ValueError(stored)
    return tuple(map(_read_texts, stored))


def _read_suite(stored: Any) -> Any:
    if stored not in (None, *SUITES):
        raise ValueError(stored)
    return stored


SWITCH = OptionType(lambda _, given: bool(given), cli_type=bool, from_json=bool)
OFF_SWITCH = OptionType(lambda _, given: not given, cli_type=bool, from_json=bool)  # --no-time sets `timed` to False
SEED = OptionType(_parse_seed, cli_type=int)
JOB_COUNT = OptionType(_parse_job_count, cli_type=int)
SECONDS = OptionType(_parse_seconds, cli_type=float)
POSITIVE_SECONDS = OptionType(_parse_positive_seconds, cli_type=float)
DEVICE = OptionType(_parse_first_device)
DEVICES = replace(DEVICE, repeats=True)  # a selection holds the first; `Request.devices` has them all
SUITE = replace(single(lambda text: one_of("suite", text, SUITES)), from_json=_read_suite)
PRECISION = single(_parse_precision)
PATHS = OptionType(as_texts, repeats=True, from_json=_read_texts)  # a path may hold a comma, so none is split
ENTRY_POINTS = replace(PATHS, from_json=_read_entry_points)
SHAPES = OptionType(
    _parse_shapes,
    repeats=True,
    to_json=lambda shapes: [format_shape(each) for each in shapes],
    from_json=lambda stored: tuple(map(parse_shape, _read_texts(stored))),
)
AXES = OptionType(
    _parse_assignments, repeats=True, to_json=format_axes, from_json=lambda stored: parse_axes(_read_texts(stored))
)
SHARD = OptionType(
    lambda _, given: None if given is None else parse_shard(str(given)),
    to_json=lambda shard: str(shard) if shard else None,
    from_json=lambda stored: parse_shard(str(stored)) if stored else None,
)
