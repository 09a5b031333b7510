"""Every case of every table, checked by the same workers that `kbench run` uses."""

from contextlib import ExitStack, closing
from functools import cache

import pytest

from kbench import catalog
from kbench.backends import BACKENDS
from kbench.runner.messages import Job, Setup
from kbench.runner.plan import make_plan
from kbench.runner.worker import Worker
from kbench.selection import Selection

OURS = tuple(name for name, backend in BACKENDS.items() if backend.default)


def pytest_generate_tests(metafunc):
    if "batch" in metafunc.fixturenames:
        plan = make_plan(Selection(backends=OURS, suite=metafunc.config.getoption("suite")))
        jobs = [
            pytest.param(batch, case, id=f"{batch.op}-{batch.backend.name}-{case.id}")
            for batch in plan.batches
            for case in batch.cases
        ]
        left_out = [pytest.param(None, None, id=note.split()[0], marks=pytest.mark.skip(note)) for note in plan.notes]
        metafunc.parametrize(("batch", "case"), jobs + left_out)


@cache
def tables_of(backend):
    return tuple(table for table in catalog.tables().values() if backend.serves(catalog.load(table)))


@pytest.fixture(scope="module")
def worker_for():
    workers = {}
    with ExitStack() as stack:

        def get(batch):
            setup = Setup(batch.backend, batch.device, tables_of(batch.backend), timed=False)
            if setup not in workers:
                workers[setup] = stack.enter_context(closing(Worker(setup)))
            return workers[setup]

        yield get


def test_case(worker_for, batch, case):
    outcome = worker_for(batch).run(Job(batch.table, case.id), timeout_s=600)
    if outcome.status == "skip":
        pytest.skip(outcome.detail)
    assert outcome.status == "pass", outcome.detail


@pytest.mark.parametrize("name", catalog.tables())
def test_ids_can_be_typed_and_passed_to_a_filter(name):
    ids = list(catalog.load(catalog.tables()[name]).cases())
    assert ids
    assert [each for each in ids if not each.isascii() or set(each) & set(" ,'\"<>()[]*")] == []
