"""Plans a run in a worker of this machine. A user's files may print, exit or crash as they are imported."""

from functools import partial

from ...model.checkout import Checkout
from ...model.errors import UsageError
from ...model.job import Settings
from ...model.selection import TORCH_PREFIX, Selection
from ...model.text import count
from ...system import machine
from ..plan.plan import Plan
from ..plan.planner import make_plan
from ..worker.messages import Start
from .fork_server import ForkServers, is_cpu, may_have_a_gpu
from .process import WorkerProcess, call_in_worker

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
