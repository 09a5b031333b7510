"""What a worker does, in this process."""

import torch

from kbench.model.implementation import Rules
from kbench.model.job import CaseInfo, Job, Settings
from kbench.sources.tables import BuiltInTable
from kbench.worker.check.checker import Checker
from kbench.worker.check.fixture import Fixture
from kbench.worker.runner import Runner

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
