"""Starts and keeps a session's fork servers. `fork_server_main.py` is what runs inside one."""

import ctypes
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Lock

from ..._compat.opinfo import OPINFO_MODULE
from ...model.environment import cache_environment, inherited_environment
from ...model.sanitized import REPORTS_VARIABLE
from ...model.timer import Ceilings
from ...system.threads import BINDING
from ..worker.messages import Start

# It imports from where its parent does, and never from the current directory by accident.
_BOOTSTRAP = """
import sys
descriptor, preload, *sys.path[:] = sys.argv[1:]
from kbench.runs.executors.fork_server_main import main
main(int(descriptor), preload.split())
"""

# The variables that may be read as torch and Triton are imported. A change in one needs another server.
_READ_ON_IMPORT = (
    *("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "LD_", "MALLOC_", "PYTHON"),
    *("TORCH", "PYTORCH", "ATEN_", "TRITON", "CUDA", "HIP_", "ROCR_"),
)


class ForkServer:
    """The parent's handle on one fork server."""

    def __init__(self, environment: Mapping[str, str], preload: Sequence[str]) -> None:
        # What its workers have found out, and the next need not again.
        self.ceilings: Ceilings = {}
        self.gpu_count: int | None = None

        self.output = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - lives as long as the process
        self._requests, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, str(theirs.fileno()), " ".join(preload), *import_path()],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self.output,
                stderr=subprocess.STDOUT,
                env=environment,
                start_new_session=True,  # Ctrl-C is the parent's to handle
            )

    def fork(self, connection: int, control: int, output: int) -> None:
        """Asks for a new worker on these descriptors, without waiting. A dead server shows when an answer is due."""
        with suppress(OSError):
            socket.send_fds(self._requests, [b"\0"], [connection, control, output])

    def close(self) -> None:
        self._requests.close()
        self.process.terminate()  # it may still be importing
        self.process.wait()
        self.output.close()


class ForkServers:
    """A session's fork servers, one for each set of environment variables that torch or Triton reads at import.

    Each starts when it is first needed. The CPU and the GPU need one each, since Triton decides at import whether to
    interpret.
    """

    def __init__(self) -> None:
        self._servers: dict[Hashable, ForkServer] = {}
        self._lock = Lock()

    def get(self, start: Start) -> ForkServer:
        environment = (BINDING if is_cpu(start.device) and not start.has_user_code else {}) | worker_environment(start)
        # That import is slow, and would start any GPU, which a forked process cannot use.
        preload = [OPINFO_MODULE] if start.needs_opinfo and not may_have_a_gpu() else []
        key = (*preload, *sorted(each for each in environment.items() if each[0].startswith(_READ_ON_IMPORT)))
        with self._lock:
            if key in self._servers and self._servers[key].process.poll() is not None:
                self._servers.pop(key)
            if key not in self._servers:
                self._servers[key] = ForkServer(environment, preload)
            return self._servers[key]

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()


def is_cpu(device: str) -> bool:
    return device.startswith("cpu")


def worker_environment(start: Start) -> dict[str, str]:
    fixed = {"TRITON_INTERPRET": str(int(is_cpu(start.device))), "PYTHONUNBUFFERED": "1"}
    fixed[REPORTS_VARIABLE] = ""  # under `kbench sanitize`, a worker still judges its jobs by itself
    return {**cache_environment(), **inherited_environment(), **fixed}


def import_path() -> list[str]:
    return [os.path.abspath(each) for each in sys.path]  # noqa: PTH100


@cache
def may_have_a_gpu() -> bool:
    """Whether this machine has a GPU driver, which is far quicker to find out than asking torch."""
    with suppress(OSError):
        return bool(ctypes.CDLL("libcuda.so.1"))
    return any(Path(each).exists() for each in ("/dev/kfd", "/dev/dxg"))  # AMD's, and that of Windows' Linux
