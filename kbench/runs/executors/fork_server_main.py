"""The fork server: a process that has imported torch, and forks a fresh worker in milliseconds.

It never runs a kernel or touches a GPU, so no worker inherits anything from another.
"""

import atexit
import gc
import importlib
import importlib.util
import os
import signal
import socket
import sys
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import NamedTuple, NoReturn

from ...system import threads
from ...system.descendants import adopt_orphans, die_with_parent, kill_children

STOP = "stop"  # on a worker's control connection, where any other message is a signal's number


class Surroundings(NamedTuple):
    """The parent's folder, import path and environment, which a new worker takes on."""

    folder: str
    import_path: list[str]
    environment: dict[str, str]


def main(descriptor: int, preload: list[str]) -> None:
    """Imports torch, and then forks a worker for each request. It returns only in a worker that has finished."""
    environment, cores = set(os.environ), threads.allowed_cores()
    gc.disable()  # collecting is a tenth of the time that these imports take
    for name in ["kbench.runs.worker.main", *filter(importlib.util.find_spec, ["triton"]), *preload]:
        importlib.import_module(name)
    if "triton" in sys.modules and os.environ.get("TRITON_INTERPRET") == "0":
        _warm_triton()
    gc.freeze()  # or a worker's first collection would copy every page
    gc.enable()
    atexit.register(gc.unfreeze)  # or Triton's bindings report leaks, which would bury a worker's last words
    threads.free_main_thread(cores)

    parent = _fork_on_request(socket.socket(fileno=descriptor))
    surroundings: Surroundings = parent.recv()
    os.chdir(surroundings.folder)
    sys.path[:] = surroundings.import_path
    importlib.invalidate_caches()
    for name in environment - surroundings.environment.keys():
        os.environ.pop(name, None)
    os.environ.update(surroundings.environment)

    from ..worker.main import serve

    serve(parent)


def _warm_triton() -> None:
    """Does the part of Triton's first launch that needs no GPU, so that no worker has to."""
    with suppress(ImportError, AttributeError):
        importlib.import_module("triton.runtime.cache").triton_key()  # a hash of the whole compiler
        importlib.import_module("triton.experimental.gluon")


def _fork_on_request(requests: socket.socket) -> Connection:
    """Forks a worker for each request, for ever. It returns only in a new worker, with the connection to its parent."""
    server, workers = os.getpid(), dict[Connection, int]()  # each one's pid, by its control connection
    adopt_orphans()  # what a dead worker leaves behind comes here, whatever session it made
    signal.signal(signal.SIGTERM, lambda *_: _end())
    while True:
        ready = wait([requests, *workers])
        for control in [each for each in workers if each in ready]:
            _obey(control, workers)
        if requests not in ready:
            continue
        _, descriptors, _, _ = socket.recv_fds(requests, 1, 3)
        if not descriptors:  # the session is over, or was killed
            _end()
        parent, control, output = Connection(descriptors[0]), Connection(descriptors[1]), descriptors[2]
        if pid := os.fork():
            workers[control] = pid
            parent.close()
            os.close(output)
            continue
        requests.close()
        for each in (control, *workers):
            each.close()
        _become_a_worker(server, output)
        os.set_inheritable(parent.fileno(), False)
        return parent


def _obey(control: Connection, workers: dict[Connection, int]) -> None:
    """Carries out the parent's order for a worker: stops it, or signals it and answers with its exit code or None."""
    with suppress(EOFError, OSError):
        if (order := control.recv()) != STOP:
            os.kill(workers[control], order)
            # It is left unreaped, so that no other process can get its number.
            end = os.waitid(os.P_PID, workers[control], os.WEXITED | os.WNOHANG | os.WNOWAIT)
            return control.send(end and (end.si_status if end.si_code == os.CLD_EXITED else -end.si_status))
    del workers[control]
    kill_children(but=workers.values())
    control.close()


def _end() -> NoReturn:
    kill_children()
    os._exit(0)


def _become_a_worker(server: int, output: int) -> None:
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    die_with_parent()  # a hung kernel would never notice that the server was killed
    adopt_orphans()  # so that its kernel's daemons live as long as it does
    if os.getppid() != server:
        os._exit(1)
    for stream in (1, 2):
        os.dup2(output, stream)
    os.close(output)
