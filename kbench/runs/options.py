"""The options of a run, from the command line or Python, checked without importing torch or the user's code."""

import importlib.util
import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ..loading.config import Config, read_config
from ..loading.paths import parse_impls, parse_tables
from ..model import dtypes
from ..model.axes import choices, spell
from ..model.backends import BACKENDS
from ..model.builtin import builtin_tables
from ..model.errors import UsageError, one_of, unknown
from ..model.job import DEFAULT_TIMEOUT_S, Settings
from ..model.layouts import format_shape, parse_layout, parse_shape
from ..model.selection import TORCH_PREFIX, Selection, parse_axes
from ..model.shards import parse_shard
from ..model.sweeps import SUITES
from ..model.targets import TARGETS, parse_target
from ..results.writer import check_destination

T = TypeVar("T")

MOST_COMPILERS = 256


@dataclass(frozen=True)
class Options:
    """A field for each flag of `kbench run` that says what is done. Those that repeat take one value or several."""

    ops: Any = None
    dtype: Any = None
    shape: Any = None
    layout: Any = None
    k: Any = None
    backend: Any = None
    suite: Any = None
    device: Any = None
    impl: Any = None
    cases: Any = None
    shard: Any = None
    seed: Any = 0
    no_time: bool = False
    no_guards: bool = False
    timeout: Any = DEFAULT_TIMEOUT_S
    jobs: Any = None
    shrink: Any = 0
    out: Any = None
    resume: bool = False
    ray: Any = None
    set: Any = None
    stress: bool = False


class Request(NamedTuple):
    """The options, once they are known to be good."""

    selection: Selection
    settings: Settings
    devices: tuple[str, ...] = ()  # that share the work
    ray: str | None = None
    out: Path | None = None
    resume: bool = False
    shrink_s: float = 0


def options_from_keywords(ops: Iterable[Any], keywords: dict[str, Any]) -> Options:
    names = [field.name for field in fields(Options) if field.name != "ops"]
    for name in keywords.keys() - names:
        raise unknown("option", name, names, {"keyword": "k"})
    return Options([name for each in ops for name in _texts("the operator", each)], **keywords)


def parse_request(options: Options, target: str | None = None) -> Request:
    """With a `target`, the request is for an inspection."""
    gpu = None if target is None else TARGETS[parse_target(target)]
    selection, devices = parse_selection(options, target=gpu and gpu.name), _parse_devices(options.device)
    settings = parse_settings(options)._replace(target=gpu)
    if not (isinstance(options.shrink, Real) and 0 <= float(options.shrink) < math.inf):
        raise UsageError(f"--shrink takes a number of seconds, not {_shown(options.shrink)}")
    if options.ray is not None:
        if not set(devices) <= {"cpu", "cuda:0"}:
            raise UsageError("with --ray, --device takes cpu or cuda; the cluster chooses the GPUs")
        if not importlib.util.find_spec("ray"):
            raise UsageError("--ray needs ray, which is kbench's extra `ray`: pip install ray")
    if gpu and not importlib.util.find_spec("triton"):
        raise UsageError("inspect needs Triton, which is not installed")
    out = None if options.out is None else check_destination(_text("--out", options.out), to_resume=options.resume)
    ray = None if options.ray is None else _text("--ray", options.ray).strip()
    return Request(selection, settings, devices, ray, out, options.resume, float(options.shrink))


def parse_settings(options: Options) -> Settings:
    jobs, timeout, seed = options.jobs, options.timeout, options.seed
    if jobs is not None and not (isinstance(jobs, Integral) and 1 <= int(jobs) <= MOST_COMPILERS):
        raise UsageError(f"--jobs takes a number from 1 to {MOST_COMPILERS}")
    if not (isinstance(timeout, Real) and 0 < float(timeout) < math.inf):
        raise UsageError(f"--timeout takes a positive number of seconds, not {_shown(timeout)}")
    if not (isinstance(seed, Integral) and 0 <= int(seed) < 2**32):
        raise UsageError(f"--seed takes a number from 0 to {2**32 - 1}")
    return Settings(int(seed), not options.no_time, not options.no_guards, float(timeout), int(jobs) if jobs else None)


def parse_selection(
    options: Options, *, known_ops: Collection[str] = (), folder: Path | None = None, target: str | None = None
) -> Selection:
    """Paths start at `folder`, or here. `impl` and `cases` each replace what [tool.kbench] says of them."""
    impl, cases = _texts("--impl", options.impl), _texts("--cases", options.cases)
    config = Config() if impl and cases else read_config(folder or Path.cwd())
    tables = parse_tables(cases, folder) if cases else config.cases
    impls = tuple(parse_impls(impl, folder)) if impl else config.impls
    known_ops, known_backends = known_ops or builtin_tables(), [*BACKENDS, *(each.name for each in impls)]

    # The names in a user's tables are known only once those are imported.
    def parse_op(text: str) -> str:
        if not text.startswith(TORCH_PREFIX):
            return text if tables else one_of("operator", text, known_ops)
        if not re.fullmatch(r"[\w.]+", text.removeprefix(TORCH_PREFIX)):
            raise UsageError(f"a torch operator is named as in torch:softmax, not {text[:40]!r}")
        return text

    def parse_backend(text: str) -> str:
        is_known = text.lower() in map(str.lower, known_backends)
        return one_of("backend", text, known_backends) if is_known or not tables else text

    ops = _parse_each("the operator", options.ops, parse_op)
    backends = _parse_each("--backend", options.backend, parse_backend)
    if not tables and (solutions := next((each for each in impls if not each.function), None)):
        raise UsageError(f"solutions need their problems, as in: kbench run --cases PROBLEM --impl {solutions.source}")
    if impl and not (ops or tables):
        raise UsageError(f"--impl needs its operator, as in: kbench run sub --impl {impl[0][:80]}")
    if not impl:
        named = [each.lower() for each in ops]
        impls = tuple(each for each in impls if each.op.lower() in named or not (named or cases))
        ops = ops or (() if tables else tuple(dict.fromkeys(each.op for each in impls)))
        impls = tuple(each for each in impls if not backends or each.name in backends)
    return Selection(
        ops=ops,
        dtypes=_parse_each("--dtype", options.dtype, dtypes.parse),
        shapes=_parse_each("--shape", _spell_shapes(options.shape), parse_shape),
        layouts=_parse_each("--layout", options.layout, parse_layout),
        keywords=_parse_each("-k", options.k, str),
        backends=backends,
        impls=impls,
        cases=tables,
        suite=None if options.suite is None else one_of("suite", _text("--suite", options.suite), SUITES),
        device=next(iter(_parse_devices(options.device)), None),
        shard=None if options.shard is None else parse_shard(str(options.shard)),
        target=target,
        axes=parse_axes(_texts("--set", _spell_assignments(options.set))),
        stress=bool(options.stress),
    )


def names_user_code(options: Options) -> bool:
    """Whether a selection may need the user's files, told before its operators are known."""
    of_torch = any(TORCH_PREFIX in each for each in _texts("the operator", options.ops))
    return bool(options.impl or options.cases or of_torch or any(read_config(Path.cwd())[:2]))


def _parse_devices(given: Any) -> tuple[str, ...]:
    devices = _parse_each("--device", given, _parse_device)
    if len(devices) > 1 and "cpu" in devices:
        raise UsageError("--device takes the CPU or GPUs, whose workers would disturb it; run twice and `kbench merge`")
    return devices


def _parse_device(text: str) -> str:
    match = re.fullmatch(r"cpu|cuda(?::([0-9]{1,3}))?", text.lower())
    if not match:
        raise UsageError(f"unknown device {text[:40]!r}; use cpu, cuda or cuda:N")
    return "cpu" if match[0] == "cpu" else f"cuda:{int(match[1] or 0)}"


def _parse_each(option: str, given: Any, parse: Callable[[str], T]) -> tuple[T, ...]:
    texts = _texts(option, given)
    words = [word.strip() for text in texts for word in text.split(",") if word.strip()]
    if texts and not words:  # an unset shell variable must not select everything
        raise UsageError(f"{option} is empty")
    return tuple(dict.fromkeys(map(parse, words)))


def _spell_shapes(given: Any) -> Any:
    """In Python a shape may be a length, or a tuple or list of them."""
    if isinstance(given, Integral):
        return str(given)
    if not isinstance(given, tuple | list) or given == []:
        return given
    is_one_shape = all(isinstance(size, Integral) for size in given)
    return format_shape(tuple(given)) if is_one_shape else list(map(_spell_shapes, given))


def _spell_assignments(given: Any) -> Any:
    """In Python they may be a dict of axes, each with a value or a list of them."""
    if not isinstance(given, Mapping):
        return given
    try:
        listed = {axis: [each] if isinstance(each, tuple) else choices(axis, each) for axis, each in given.items()}
        return [f"{axis}={','.join(spell(axis, x) for x in each)}" for axis, each in listed.items()]
    except ValueError as error:
        raise UsageError(f"--set: {error}") from None


def _texts(option: str, given: Any) -> list[str]:
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    return [] if given is None else [_text(option, each) for each in (given if is_several else [given])]


def _text(option: str, given: Any) -> str:
    """torch's dtypes and devices spell themselves."""
    if isinstance(given, str | os.PathLike) or (type(given).__module__ == "torch" and not callable(given)):
        return str(given)
    hint = "; a worker imports the kernel, so name it as FILE.py:FUNCTION" if option == "--impl" else ""
    raise UsageError(f"{option} takes text, not {type(given).__name__}{hint}")


def _shown(number: Any) -> str:
    return f"{number:g}" if isinstance(number, float) else repr(number)[:40]
