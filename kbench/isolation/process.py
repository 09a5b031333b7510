"""The judge's handle on one child. The child is paused by SIGSTOP whenever it is not working on a request."""

import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import Any, Concatenate, NoReturn, ParamSpec, TypeVar, get_type_hints

import msgspec
import psutil
import torch

from ..calls.hangs import notify
from ..calls.memory import require_room, skip_if_out_of_memory
from ..emulate import reports
from ..loading.loaded import add_loaded
from ..model.job import Job
from ..model.outcome import Cause
from ..model.progress import ASK_LOCATION, AwaitsLock, Importing, StuckAt
from ..model.stops import JobStopped, WrongResult
from ..system.descendants import adopt_orphans, die_with_parent, is_compiling, lower_priority_of_descendants
from ..timing.disturbance import is_gpu_idle
from ..timing.lock import SayWaiting, is_holding_up_a_timing, take_share
from . import shared_memory
from .replies import News, Reply, distrusting
from .server import Server

P = ParamSpec("P")
T = TypeVar("T")

_POLL_S = 0.1  # between looks at whether the child lives, and whether it holds up another process's timing
_MAX_REPLY_BYTES = 2**24
_MAX_NEWS = 256  # in one request; each import restarts a timeout, which must not go on for ever

_decode_message = msgspec.msgpack.Decoder(Reply | News).decode


class KernelProcess:
    """Forks a `Server`, and calls its methods. If it dies, the judge dies in the same way, for the parent to report."""

    def __init__(self, job: Job, scratch: Path | None, private: Iterable[Connection]) -> None:
        """Forks the solution's process, or with no `scratch` folder the baseline's. It closes what is `private`."""
        self.connection, theirs = Pipe()
        self._device, self._scratch = torch.device(job.device), scratch
        self.pid = os.fork()
        if not self.pid:
            for each in (self.connection, *private):
                each.close()
            _serve(job, scratch, theirs)
        theirs.close()
        with suppress(OSError):  # as the child does too, since either may run first
            os.setpgid(self.pid, self.pid)
        self.say_waiting: SayWaiting = lambda is_waiting: None
        self.importing = ""  # the file that it is loading
        self.has_triton_kernels = self.reuses_output = False
        self.is_running = False  # it is working on a request, and `ask` then gives way to timings itself
        self.broken: JobStopped | None = None  # the failure after which it can make no more calls
        self.times_ns = (0, 0)  # at which it was resumed and paused for the latest request
        self.generation = 0  # goes up whenever it forgets its buffers
        self._memory = torch.empty(0)
        self._others: list[psutil.Process] = []

    def ask(self, method: Callable[Concatenate[Server, P], T], *arguments: P.args, **_: P.kwargs) -> T:
        """Calls a method of the child's `Server`. Raises what the child reports, as `WrongResult` or `Reported`."""
        self._send(method, arguments)
        return self._answer(method)  # type: ignore[no-any-return]

    def memory(self, size: int) -> torch.Tensor:
        """Returns at least `size` bytes that are shared with the child. Their values are lost if they must grow."""
        if len(self._memory) < (size := max(size, 1)):
            require_room(size, self._device)
            with skip_if_out_of_memory(self._device):
                shared = shared_memory.allocate(size, self._device)
            self._send(Server.attach, (size, shared.handle))
            if shared.file:
                with shared.file, suppress(OSError):
                    send_handle(self.connection, shared.file.fileno(), self.pid)
            self._answer(Server.attach)
            self._memory = shared.memory
        return self._memory

    def release(self) -> None:
        """Frees the memory of a case on both sides, and records the files that the child has loaded."""
        for file, is_code in self.ask(Server.release):
            if self._scratch and not Path(file).is_relative_to(self._scratch.resolve()):
                add_loaded(file, is_code)
        self._memory, self.generation = torch.empty(0), self.generation + 1

    def find_descendants(self) -> None:
        """Pauses the child's descendants, even those that left its process group, and from now on does so with it."""
        self._others = psutil.Process(self.pid).children(recursive=True)
        self._signal(signal.SIGSTOP)

    def close(self) -> None:
        """Lets the child exit by itself, so that a memory checker or a profiler can finish its report."""
        self.connection.close()
        self._signal(signal.SIGCONT)
        with suppress(ChildProcessError):
            os.waitpid(self.pid, 0)

    def _send(self, method: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        if self.broken:
            raise type(self.broken)(**vars(self.broken.outcome))
        self.is_running, self.times_ns = True, (time.perf_counter_ns(), 0)
        self._signal(signal.SIGCONT)
        with suppress(OSError):  # a dead child is found out when its answer is due
            self.connection.send((method, arguments))

    def _answer(self, method: Callable[..., Any]) -> Any:
        # The parent asks for the line of a hang, which is the child's to give.
        handler = signal.signal(ASK_LOCATION, lambda *_: os.kill(self.pid, ASK_LOCATION))
        try:
            with distrusting():
                reply = self._receive()
                self._freeze()
                self.times_ns = (self.times_ns[0], time.perf_counter_ns())
                value = None if reply.failure else _decoder(method).decode(reply.value)
        except WrongResult as wrong:
            self.broken = wrong
            self._freeze()
            raise
        finally:
            signal.signal(ASK_LOCATION, handler)
            self.is_running = False
        self.has_triton_kernels = reply.has_triton_kernels and self._device.type == "cpu"
        if reply.interpreted and self._device.type == "cpu":
            reports.submit(reply.interpreted.report)
        if reply.failure:
            self.broken = None if reply.is_sound else reply.failure.exception
            raise reply.failure.exception
        return value

    def _receive(self) -> Reply:
        for _ in range(_MAX_NEWS):
            while not self.connection.poll(_POLL_S):
                if os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                    self._die_alike()
                self._give_way_if_needed()
            try:
                data = self.connection.recv_bytes(_MAX_REPLY_BYTES)
            except (EOFError, ConnectionError):
                self._die_alike()
            if isinstance(message := _decode_message(data), Reply):
                return message
            self._pass_on(message)
        raise WrongResult(Cause.TAMPERED, "its process talks without end")

    def _pass_on(self, news: News) -> None:
        if news.importing is not None:
            self.importing = news.importing.removeprefix(f"{Path.cwd()}{os.sep}")
            notify(Importing(self.importing, os.getpid()))
        elif news.awaited_lock is not None:
            notify(AwaitsLock(news.awaited_lock))
        else:
            place = news.stuck_at
            notify(StuckAt(place and place._replace(file=place.file.removeprefix(f"{Path.cwd()}{os.sep}"))))

    def _give_way_if_needed(self) -> None:
        """Pauses a long request for another process's timing. A kernel that is running on a GPU cannot be paused."""
        if not is_holding_up_a_timing(self._device):
            return
        if self._device.type == "cpu":
            self.find_descendants()
        elif is_gpu_idle(self._device) or is_compiling(self.pid):
            lower_priority_of_descendants(self.pid)  # its compilers go on, since they do not use the GPU
            os.kill(self.pid, signal.SIGSTOP)
        else:
            return
        take_share(self._device, self.say_waiting)
        self._signal(signal.SIGCONT)

    def _freeze(self) -> None:
        self._signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)  # until every thread has stopped

    def _signal(self, number: int) -> None:
        for send in (os.killpg, os.kill):  # it may have left its group
            with suppress(OSError):
                send(self.pid, number)
        for each in self._others:
            with suppress(psutil.Error):
                each.send_signal(number)

    def _die_alike(self) -> NoReturn:
        code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        if code < 0:
            with suppress(OSError):  # SIGKILL has no handler
                signal.signal(-code, signal.SIG_DFL)
            os.kill(os.getpid(), -code)
        os._exit(code)


@cache
def _decoder(method: Callable[..., Any]) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(get_type_hints(method)["return"])


def _serve(job: Job, scratch: Path | None, judge: Connection) -> NoReturn:
    """Runs a `Server` in a new child, and then ends that process."""
    try:
        os.setpgid(0, 0)
        die_with_parent()
        adopt_orphans()  # so that a daemon stays among its descendants
        Server(job, scratch, judge).serve()
    except Exception:
        traceback.print_exc()
        os._exit(1)
    sys.exit()
