"""Runs `kbench profile`: checks and times the cases as a run does, and then profiles those that passed."""

import itertools
import math
import re
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ..model.errors import UsageError
from ..model.job import Job
from ..model.outcome import Outcome, Remark
from ..model.profile import Axes, Failed, Finished, Profile, Tried, Trying, Tuning, Value, Verdict
from ..model.progress import Progress
from ..model.targets import TARGETS
from ..model.text import one_line
from ..profile import tasks
from ..profile.counters import read_counters
from ..profile.findings import findings_on
from ..results.kernels import parse_kernels
from ..results.schema import Row, by_kernel_time
from ..results.timeline import format_timeline
from .executors.fork_server import ForkServers, is_cpu
from .executors.reruns import LocalReruns
from .executors.supervisor import by_worker
from .plan.plan import Plan
from .plan.provenance import Provenance

MAX_CASES, MAX_CONFIGURATIONS = 32, 1000


class Profiled(NamedTuple):
    row: Row
    profile: Profile


def parse_axes(texts: Sequence[str]) -> Axes:
    """Parses the arguments of `--tune`, each NAME=V1,V2."""
    axes: dict[str, list[Value]] = {}
    for text in texts:
        if not (found := re.fullmatch(r"\s*([A-Za-z_]\w*)\s*=(.*[^,\s].*)", text)):
            raise UsageError(f"--tune takes NAME=V1,V2, as in BLOCK=256,1024, not {text[:60]!r}")
        axes.setdefault(found[1], []).extend(_value(each.strip()) for each in found[2].split(",") if each.strip())
    distinct = tuple((name, tuple(dict.fromkeys(values))) for name, values in axes.items())
    if (number := math.prod(len(values) for _, values in distinct)) > MAX_CONFIGURATIONS:
        raise UsageError(f"--tune gives {number:,} configurations, and the limit is {MAX_CONFIGURATIONS:,}")
    return distinct


def _value(text: str) -> Value:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def profile_plan(servers: ForkServers, plan: Plan, axes: Axes, progress: Progress) -> list[Profiled]:
    if len(plan.jobs) > MAX_CASES:
        choose = "choose with -k, --dtype, --shape or --backend, which `kbench list` takes too"
        raise UsageError(f"{len(plan.jobs):,} rows are selected, and profile takes up to {MAX_CASES}; {choose}")
    provenance, done = Provenance(plan), dict[Job, Profiled]()
    progress.begin(len(plan.jobs))
    for jobs in by_worker(plan.jobs).values():
        with closing(LocalReruns(servers)) as workers:
            results = []
            for job in jobs:
                progress.doing(f"checking {job}")
                results.append(workers.run(job))
        with closing(LocalReruns(servers)) as workers, closing(LocalReruns(servers)) as compiler:
            for result in results:
                progress.doing(f"profiling {result.job}")
                profile = _profile(result.job, result.outcome, axes, workers, compiler)
                done[result.job] = Profiled(provenance.row(result), profile)
                progress.advance()
    progress.doing("reading hardware counters")
    _add_counters({job: each.profile for job, each in done.items()})
    for row, profile in done.values():
        profile.findings = findings_on(profile, by_kernel_time(row)) if row.status == "pass" else []
    in_order = (done[job] for job in plan.jobs)
    return [Profiled(replace(row, timeline=format_timeline(each)), each) for row, each in in_order]


def _unconfined(job: Job) -> Job:
    """Returns a job whose worker loads its kernel itself, even if that is a solution."""
    return replace(job, settings=job.settings._replace(isolates=False))


def _profile(job: Job, outcome: Outcome, axes: Axes, workers: LocalReruns, compiler: LocalReruns) -> Profile:
    job, profile, timeout_s = _unconfined(job), Profile(), job.settings.timeout_s
    if {Remark.EMPTY, Remark.REFUSED}.intersection(outcome.remarks):
        return profile
    if outcome.status == "pass":
        found, *_ = *workers.perform(job, tasks.take_timeline, timeout_s), Failed("its worker crashed or hung")
        if isinstance(found, Profile):
            profile = found
        else:
            profile.notes.append(f"It could not be profiled: {one_line(found.reason, 200)}.")
        if is_cpu(job.device) and any(each.us is None for each in profile.steps):
            inspection = replace(job, device="cuda:0", settings=job.settings._replace(target=TARGETS["sm_90"]))
            profile.compiled = list(parse_kernels(compiler.run(inspection).outcome.kernels))
            profile.notes.append("Triton's interpreter gives no times. The kernels were compiled for an H100.")
    is_autotuned = bool(outcome.configuration) or Remark.AUTOTUNED in outcome.remarks
    if is_autotuned or (axes and outcome.status == "pass"):
        _add_tunings(profile, job, axes if outcome.status == "pass" else (), workers)
    return profile


def _add_tunings(profile: Profile, job: Job, axes: Axes, workers: LocalReruns) -> None:
    """Tunes in a worker, and in a new one after each configuration that ends it."""
    slowest = [each.name for each in sorted(profile.steps, key=lambda each: -(each.us or 0))]
    lost: dict[Trying, Tried] = {}
    while True:
        news = workers.perform(job, partial(tasks.tune, axes, slowest, lost), job.settings.timeout_s)
        has_finished, begun = any(isinstance(x, Finished) for x in news), [x for x in news if isinstance(x, Trying)]
        if has_finished or not begun or begun[-1] in lost:
            break
        lost[begun[-1]] = Tried(begun[-1].configuration, Verdict.ERROR, "it crashed, hung or ran out of memory")
        workers.restart(job)
    profile.tunings = [each for each in news if isinstance(each, Tuning)]
    reasons = [each.reason for each in news if isinstance(each, Failed)]
    if reasons or not has_finished:
        profile.notes.append(f"It was not tuned: {one_line(next(iter(reasons), 'its worker crashed or hung'), 300)}.")


def _add_counters(profiles: dict[Job, Profile]) -> None:
    traced = [job for job, each in profiles.items() if any(step.grid for step in each.steps)]
    for _, group in itertools.groupby(traced, lambda job: job.implementation):
        found = read_counters(list(map(_unconfined, jobs := list(group))))
        for at, profile in enumerate(map(profiles.__getitem__, jobs)):
            kernels = [index for index, step in enumerate(profile.steps) if step.grid]
            if isinstance(found, str) or len(found[at]) != len(kernels):
                profile.notes.append(
                    f"No hardware counters: {found if isinstance(found, str) else 'ncu saw other launches'}."
                )
                continue
            for index, counters in zip(kernels, found[at], strict=True):
                profile.steps[index] = profile.steps[index]._replace(counters=counters)
