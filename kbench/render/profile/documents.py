"""Writes profiles as JSON, and as a trace in the Trace Event Format, which Perfetto and Chrome open."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...model.profile import Configuration, Step, Tuning, gaps_us
from ...profile.cover import smallest_cover
from ...results.rows import as_record
from ...results.schema import by_kernel_time
from ...runs.profiling import Profiled

_TRACE_START = '{"otherData": {"from": "kbench"}'
_COLUMNS = ("op", "case", "backend", "status", "detail", "time_us", "ref_us", "speedup", "hardware")
_ROOFLINE = (
    "bytes",
    "gbps",
    "ceiling_gbps",
    "ceiling_share",
    "flops",
    "tflops",
    "peak_tflops",
    "roofline_share",
    "bound",
)


def covers(cases: Sequence[Profiled]) -> dict[tuple[str, str, str], list[Configuration]]:
    """Returns the smallest set of configurations for each operator, backend and Triton kernel that was timed."""
    tunings: dict[tuple[str, str, str], list[Tuning]] = defaultdict(list)
    for row, profile in cases:
        for each in profile.tunings:
            tunings[row.op, row.backend, each.kernel].append(each)
    return {key: cover for key, each in tunings.items() if (cover := smallest_cover(each))}


def as_json(cases: Sequence[Profiled]) -> str:
    found = []
    for row, profile in cases:
        record = as_record(by_kernel_time(row))
        found.append(
            {name: record[name] for name in _COLUMNS}
            | {"roofline": {name: record[name] for name in _ROOFLINE}}
            | {"steps": _steps(profile.steps), "torch_steps": _steps(profile.torch_steps)}
            | {name: _plain(getattr(profile, name)) for name in ("synchronisations", "compiled", "findings", "notes")}
            | {"tunings": list(map(_tuning, profile.tunings))}
        )
    sets = [
        {"op": op, "backend": backend, "kernel": kernel, "configurations": list(map(dict, cover))}
        for (op, backend, kernel), cover in covers(cases).items()
    ]
    return json.dumps({"cases": found, "smallest_sets": sets}, indent=2) + "\n"


def _steps(steps: list[Step]) -> list[dict[str, Any]]:
    waves = (each.occupancy and each.occupancy.waves for each in steps)
    return [_plain(x) | {"gap_us": gap, "waves": n} for x, gap, n in zip(steps, gaps_us(steps), waves, strict=True)]


def _tuning(tuning: Tuning) -> dict[str, Any]:
    tried = [_plain(each) | {"configuration": dict(each.configuration)} for each in tuning.tried]
    best = tuning.best and dict(tuning.best)
    return dict(_plain(tuning), as_written=dict(tuning.as_written), best=best, tried=tried)


def _plain(value: Any) -> Any:
    """Converts named tuples to dicts, at any depth."""
    if isinstance(value, Mapping) or hasattr(value, "_asdict"):
        return {name: _plain(each) for name, each in (value if isinstance(value, Mapping) else value._asdict()).items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def as_trace(cases: Sequence[Profiled]) -> str:
    """Returns a trace with a process for each case, and a thread for each stream of the kernel and of torch."""
    return f'{_TRACE_START}, "traceEvents": {json.dumps(list(_events(cases)))}}}\n'


def _events(cases: Sequence[Profiled]) -> Iterator[dict[str, Any]]:
    for pid, (row, profile) in enumerate(cases, 1):
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": f"{row.op} {row.case}"}}
        threads: dict[str, int] = {}
        for side, steps in ((row.backend, profile.steps), ("torch's reference", profile.torch_steps)):
            for step in (each for each in steps if each.us):
                tid = threads.setdefault(f"{side}, stream {step.stream}" if step.stream else side, len(threads) + 1)
                where = {"pid": pid, "tid": tid, "ts": step.start_us, "dur": step.us}
                yield {"ph": "X", "name": step.name, **where, "args": {x: y for x, y in _plain(step).items() if y}}
        for name, tid in threads.items():
            yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}}


def is_trace(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_TRACE_START)) == _TRACE_START.encode()
