"""This machine as the cluster of a run: an executor for each device, or for each core of an inspection."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing

from ...explain.explanation import Budget
from ...formats.implementations import UserKernel
from ...model.job import Settings
from ...model.progress import Progress
from ...model.selection import Selection
from ..plan.plan import Plan
from .compilers import Compiler, compile_ahead, make_compilers
from .fork_server import ForkServers
from .local import LocalExecutor
from .planning import choose_device, plan_in_worker
from .process import WorkerProcess
from .supervisor import by_worker


class ThisMachine:
    """The `Cluster` of a run without Ray."""

    def __init__(
        self, servers: ForkServers, selection: Selection, settings: Settings, devices: Sequence[str], budget: Budget
    ) -> None:
        self._budget = budget
        self._servers, self._devices = servers, [choose_device(servers, each) for each in devices]
        self._stack = ExitStack()
        self.plan, planner = plan_in_worker(servers, selection, settings)
        self._planner: WorkerProcess | None = planner

    def start(self, plan: Plan, progress: Progress) -> list[LocalExecutor | Compiler]:
        if not (plan.jobs and self._can_reuse_planner(plan)):
            self._dismiss_planner()
        if plan.settings.target and plan.jobs:
            return [self._stack.enter_context(closing(each)) for each in make_compilers(self._servers, plan.jobs)]
        executors: list[LocalExecutor | Compiler] = []
        for device in (self._devices if len(self._devices) > 1 else [None])[: len(plan.jobs)]:
            spare, self._planner = self._planner, None
            executor = LocalExecutor(self._servers, plan.jobs, progress, device, spare, self._budget)
            executors.append(self._stack.enter_context(closing(executor)))
        return executors

    def compile_ahead(self, plan: Plan, progress: Progress) -> None:
        compile_ahead(self._servers, plan, progress)

    def close(self) -> None:
        with self._stack:
            self._dismiss_planner()

    def _can_reuse_planner(self, plan: Plan) -> bool:
        """Whether the worker that made the plan may also run jobs, which saves importing the kernel twice.

        It may not if it has imported another kernel's file, which could change this one's verdict.
        """
        is_alone = len(by_worker(plan.jobs)) == 1 and len(plan.selection.impls) <= 1
        is_alone &= not any(map(os.path.isdir, [*plan.selection.cases, *(x.source for x in plan.selection.impls)]))
        is_only_kernel = is_alone and isinstance(plan.jobs[0].implementation, UserKernel)
        return not plan.settings.target and (is_only_kernel or not plan.selection.has_user_code)

    def _dismiss_planner(self) -> None:
        planner, self._planner = self._planner, None
        if planner:
            planner.close()
