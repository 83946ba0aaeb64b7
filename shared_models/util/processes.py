"""Starts child processes that end when this process does, and finds ports for them."""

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
_EXEC_WITH_DEATH_SIGNAL = """
import ctypes, os, signal, sys
ctypes.CDLL(None).prctl(1, int(signal.SIGTERM))  # PR_SET_PDEATHSIG
os.execvp(sys.argv[1], sys.argv[1:])
"""
"""Runs a command that gets SIGTERM when its parent dies. `preexec_fn` cannot do this, because it
forks, and gRPC's fork handlers can crash the child."""
_TERMINATE_SECONDS = 10


@contextmanager
def child_process(
    command: Sequence[str | Path], environment: Mapping[str, str], output: IO[bytes] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a command for the length of the block, then end it and its own children.

    On Linux the command also ends if this process is killed.
    """
    if sys.platform == "linux":
        command = [sys.executable, "-IS", "-c", _EXEC_WITH_DEATH_SIGNAL, *command]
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
            process.wait(_TERMINATE_SECONDS)
        # Once the child has exited, an unrelated process may have taken its id.
        if process.returncode is None or not _exists(process.pid):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _exists(pid: int) -> bool:
    with suppress(ProcessLookupError):
        return bool(os.getpgid(pid))
    return False


def free_ports(count: int) -> list[int]:
    """Return distinct loopback ports that nothing listens on at the moment."""
    servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [server.getsockname()[1] for server in servers]
    for server in servers:
        server.close()
    return ports


def is_port_open(host: str, port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0
