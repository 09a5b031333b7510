"""This machine as the cluster of a run: plans it in a worker, and starts an executor for each device."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial

from ...explain.explanation import Budget
from ...formats.implementations import UserKernel
from ...model.checkout import Checkout
from ...model.errors import UsageError
from ...model.job import Settings
from ...model.progress import Progress
from ...model.selection import TORCH_PREFIX, Selection
from ...model.text import count
from ...system import machine
from ..plan.plan import Plan
from ..plan.planner import make_plan
from ..worker.messages import Start
from .compilers import Compiler, compile_ahead, make_compilers
from .fork_server import ForkServers, is_cpu, may_have_a_gpu
from .local import LocalExecutor
from .process import WorkerProcess, call_in_worker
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


_FIRST_GPU = "cuda:0"


def choose_device(servers: ForkServers, asked: str | None) -> str:
    """Returns the device that was asked for, or else the first GPU, or else the CPU. Raises if it does not exist."""
    if asked and is_cpu(asked):
        return asked
    gpus = _gpu_count(servers)
    if asked and int(asked.partition(":")[2]) >= gpus:
        raise UsageError(f"there is no device {asked}: torch finds {count(gpus, 'GPU') if gpus else 'no GPU'}")
    return asked or (_FIRST_GPU if gpus else "cpu")


def start_for(selection: Selection, device: str) -> Start:
    """Returns the `Start` message for a worker that is to import a selection's tables."""
    names = [*selection.ops, *(each.op for each in selection.impls)]
    needs_opinfo = any(name.startswith(TORCH_PREFIX) for name in names)
    return Start(device, needs_opinfo=needs_opinfo, has_user_code=selection.has_user_code)


def plan_in_worker(
    servers: ForkServers, selection: Selection, settings: Settings, checkout: Checkout | None = None
) -> tuple[Plan, WorkerProcess]:
    """Makes a plan in a new worker. Returns it with that worker, which the caller must reuse or close."""
    device = _FIRST_GPU if settings.target else choose_device(servers, selection.device)
    worker = WorkerProcess(servers, start_for(selection, device)._replace(checkout=checkout, target=settings.target))
    try:
        return worker.call(partial(make_plan, selection, settings, device, checkout), settings.timeout_s), worker
    except BaseException:
        worker.close()
        raise


def _gpu_count(servers: ForkServers) -> int:
    if not may_have_a_gpu():
        return 0
    server = servers.get(Start(_FIRST_GPU))
    if server.gpu_count is None:
        server.gpu_count = call_in_worker(servers, Start(_FIRST_GPU), machine.gpu_count)
    return server.gpu_count
