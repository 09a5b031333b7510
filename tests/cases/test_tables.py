"""Every case of every table, checked by the same workers that `kbench run` uses."""

import pytest

from kbench import Session
from kbench.formats.tables import BuiltInTable
from kbench.model.backends import NATIVE_BACKENDS, builtin_tables
from kbench.model.job import Settings
from kbench.model.progress import Progress
from kbench.model.selection import Selection
from kbench.runs.plan.planner import make_plan
from kbench.system.machine import gpu_count

SLOW = pytest.mark.slow


def pytest_generate_tests(metafunc):
    if "key" in metafunc.fixturenames:
        selection = Selection(backends=tuple(NATIVE_BACKENDS), suite=metafunc.config.getoption("suite"))
        plan = make_plan(selection, Settings(timed=False, timeout_s=600), "cuda:0" if gpu_count() else "cpu")
        metafunc.config.tables_plan = plan
        jobs = [
            pytest.param(key, id=f"{key[0]}-{key[2]}-{key[1]}", marks=[] if job.case.suite == "smoke" else SLOW)
            for key, job in plan.by_key.items()
        ]
        left_out = [pytest.param(None, id=note.split()[0], marks=pytest.mark.skip(note)) for note in plan.notes]
        metafunc.parametrize("key", jobs + left_out)


@pytest.fixture(scope="module")
def workers(pytestconfig):
    with Session() as session, session.open(pytestconfig.tables_plan, Progress()) as opened:
        yield opened


def test_case(workers, key):
    row = workers.row(key)
    if row.cause == "too-large":
        pytest.skip(row.detail)
    assert row.status == "pass", row.detail


@pytest.mark.parametrize("name", builtin_tables())
def test_ids_can_be_typed_and_passed_to_a_filter(name):
    ids = list(BuiltInTable(name).cases())
    assert ids
    assert [each for each in ids if not each.isascii() or set(each) & set(" ,'\"<>()[]*")] == []
