"""Programs that this process starts, and that end when it does."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_TETHER = """
import ctypes, os, signal, sys
ctypes.CDLL(None).prctl(1, int(signal.SIGTERM))  # PR_SET_PDEATHSIG
os.execvp(sys.argv[1], sys.argv[1:])
"""
"""A program of its own, since `preexec_fn` forks, and gRPC's fork handlers can crash the child."""
_SECONDS_TO_END = 10


@contextmanager
def child_process(
    command: Sequence[str | Path], environment: Mapping[str, str], output: IO[bytes] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Ends the program and its own children afterwards. On Linux, also if we are killed."""
    if sys.platform == "linux":
        command = [sys.executable, "-IS", "-c", _TETHER, *command]
    process = subprocess.Popen(
        command,
        env=os.environ | dict(environment),
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_TO_END)
        # Once the program is gone, a process with its id is a stranger's.
        if process.returncode is None or not _exists(process.pid):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _exists(pid: int) -> bool:
    with suppress(ProcessLookupError):
        return bool(os.getpgid(pid))
    return False


def free_ports(count: int) -> list[int]:
    """Different loopback ports that nothing listens on now."""
    servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [server.getsockname()[1] for server in servers]
    for server in servers:
        server.close()
    return ports
