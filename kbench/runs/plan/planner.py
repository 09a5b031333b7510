"""Expands a selection to jobs. That imports the user's code, so it is done in a worker."""

import traceback
from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import Path

from ...formats.implementations import InterpretedKernel
from ...formats.tables import UserTable, select_tables
from ...loading.loaded import newly_loaded
from ...loading.paths import searching
from ...model.checkout import Checkout
from ...model.errors import NothingToRun, UsageError
from ...model.job import CaseInfo, Job, Settings
from ...model.op import Table
from ...model.selection import Selection
from ...model.sweeps import TableError
from ...model.text import one_line
from ...stress import cases_of
from .mismatches import Cases, no_match, require_known_axes
from .offers import Offer, offers_to_compile, offers_to_run, require_known_backends
from .plan import Plan
from .revision import selection_for

_MAX_EMPTY_TABLE_NOTES = 5  # a judgement: a set of problems may have hundreds, which would bury the other notes


@searching()
def make_plan(selection: Selection, settings: Settings, device: str, checkout: Checkout | None = None) -> Plan:
    """Returns the plan with a job for each selected case and implementation.

    Raises NothingToRun if there would be no job, or another UsageError for code that does not load.
    """
    is_base = bool(checkout and checkout.is_base)
    try:
        present = selection_for(checkout, selection) if checkout else selection
        tables = select_tables(present)
        if not is_base:
            require_known_backends(present, tables)
        require_known_axes(present, tables, may_lack=is_base)
        find_offers = offers_to_compile if settings.target else offers_to_run
        offers, notes = find_offers(present, tables, device)
        offered = dict.fromkeys(each.implementation.table for each in offers)
        cases = {table: cases_of(table, selection.variation) for table in offered}
    except UsageError:
        raise
    except Exception as error:
        raise _broken_table(error, checkout) from None

    why_empty = [table.why_empty for table, own in cases.items() if not own]
    notes += [reason for reason in why_empty if reason][:_MAX_EMPTY_TABLE_NOTES]
    jobs, declined = _make_jobs(Plan(selection, settings, (), checkout=checkout), offers, cases)
    notes = list(dict.fromkeys([*notes, *declined]))
    if jobs:
        if not settings.target:
            notes += _notes_on_easy_inputs({job.implementation.table for job in jobs}, cases)
        # Interpreted kernels are never timed, so they run first, while the others build.
        jobs.sort(key=lambda job: not isinstance(job.implementation, InterpretedKernel))
        loaded = {each.path for each in newly_loaded()} if checkout else ()
        return Plan(selection, settings, jobs, notes, checkout, loaded=loaded)
    if not offers or declined or (notes and not any(cases.values())):
        raise NothingToRun(f"nothing to run: {'; '.join(notes)}")
    in_full_suite, _ = _make_jobs(Plan(replace(selection, suite="full"), settings, ()), offers, cases)
    raise no_match(selection, cases, len({job.key[:2] for job in in_full_suite}))


def _make_jobs(plan: Plan, offers: Sequence[Offer], cases: Cases) -> tuple[list[Job], list[str]]:
    """Returns the jobs, and a note for each implementation that takes none of the selected cases."""
    jobs, notes = [], []
    for implementation, device in offers:
        device_type = device.partition(":")[0]
        picked = plan.selection.pick(cases[implementation.table].values(), device_type)
        picked = [case for case in picked if not (plan.settings.target and case.raises)]  # those launch nothing
        taken = [case for case in picked if not implementation.declines(case)]
        if picked and not taken:
            notes.append(str(implementation.declines(picked[0])))
        for case in taken:
            info, variation = CaseInfo.of(case, device), plan.selection.variation
            jobs.append(Job(implementation, info, device, plan.settings, variation, plan.checkout))
    return jobs, notes


def _notes_on_easy_inputs(running: Container[Table], cases: Cases) -> list[str]:
    """Returns a warning about the user's tables whose inputs are all contiguous and standard normal, if any."""

    def is_easy(table: Table) -> bool:
        tensors = [each for case in cases[table].values() for each in case.call.tensors]
        return bool(tensors) and all(
            x.layout == "contiguous" and x.values == "normal" and not x.arrange for x in tensors
        )

    if not (easy := [x.op for x in cases if x in running and isinstance(x, UserTable) and is_easy(x)]):
        return []
    return [
        f"every input of {', '.join(easy)} is contiguous and standard normal, which many wrong kernels get right; "
        f"give {'its table' if len(easy) == 1 else 'their tables'} other layouts and values, or add --stress"
    ]


def _broken_table(error: Exception, checkout: Checkout | None) -> UsageError:
    """Returns a UsageError with the file and line of an exception from one of kbench's own tables or kernels."""
    cause = (error.__cause__ if isinstance(error, TableError) else None) or error
    folder = (checkout and checkout.folder) or Path(__file__).parents[2]
    shipped = (f"{folder}/cases/", f"{folder}/kernels/")
    frames = [frame for frame in traceback.extract_tb(cause.__traceback__) if frame.filename.startswith(shipped)]
    where = f"{frames[-1].filename}, line {frames[-1].lineno}: " if frames else ""
    return UsageError(f"{where}{type(cause).__name__}: {one_line(str(cause), 300)}")
