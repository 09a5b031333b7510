"""What a worker does, in this process."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest
import torch

from kbench.check.checker import Checker
from kbench.check.fixture import Fixture
from kbench.formats.implementations import TableKernel
from kbench.formats.tables import BuiltInTable, UserTable
from kbench.model.implementation import Rules
from kbench.model.job import CaseInfo, Job, Settings
from kbench.model.op import Variation
from kbench.runner import Runner
from kbench.spec import Call, Op, sweep
from kbench.stress import varied_cases

CPU = torch.device("cpu")
SUB = BuiltInTable("sub").load()


def check(op, case, kernel, **rules):
    checker = Checker(Fixture(op, case, kernel, CPU, 0, Rules(**rules)))
    checker.check()
    return checker


def make_job(implementation, case="", device="cpu", **settings):
    return Job(implementation, CaseInfo(case, "", "", "", "default"), device, Settings(**settings))


def make_runner(implementation, device="cpu", **settings):
    return Runner(make_job(implementation, "", device, **settings))


DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]


@dataclass(frozen=True)
class TableInMemory(UserTable):
    declared: Op = field(compare=False)

    def load(self):
        return self.declared


def outcomes(op, kernel, device="cpu", variation=None, timed=None, only=()):
    """By case id, as a worker gives them. They are timed on a GPU, whose timers nothing else reaches."""
    table = TableInMemory("op", Path("op.py"), replace(op, impls={"kernel": kernel}))
    runner = make_runner(TableKernel(table, "kernel"), device, timed=device != "cpu" if timed is None else timed)
    runner.has_passed = True  # which spares the first case its 128 calls
    cases = varied_cases(op, variation or Variation())
    return {name: runner.run(cases[name]) for name in only or cases}


def last_outcome(op, kernel, device="cpu", **options):
    return [*outcomes(op, kernel, device, **options).values()][-1]


def one_call(reference, *args, **options):
    return Op(reference, sweeps=[sweep("a", call=lambda: Call(*args))], **options)
