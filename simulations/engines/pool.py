"""Starts worker processes, and feeds them tasks from one shared queue.

Simulations and comparisons both use it, and `worker.py` is the workers' side. This module must stay
quick to import, so that workers can start before the caller loads torch or Flower.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Self

from shared_models.util.errors import RunError
from shared_models.util.processes import ONE_THREAD
from simulations.engines.tasks import TaskQueue

EDGE_WORKER = "simulations.engines.edge_worker"
_EXIT_SECONDS = 0.5


class WorkerPool:
    """Runs the module ``program`` as ``size`` workers, which end when this process does.

    The workers start at once, so that they load torch while the caller reads its data.
    """

    def __init__(self, program: str, size: int) -> None:
        pairs = [socket.socketpair() for _ in range(size)]
        worker_fds = [worker_end.fileno() for _, worker_end in pairs]
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", program, *map(str, worker_fds)],
            stdin=subprocess.PIPE,
            pass_fds=worker_fds,
            env=os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # so that Ctrl-C reaches only this process
        )
        for _, worker_end in pairs:
            worker_end.close()
        self._connections = [Connection(own_end.detach()) for own_end, _ in pairs]
        self.tasks = TaskQueue()
        self._threads: list[threading.Thread] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def start_tasks(self, setup: bytes = b"", max_workers: int | None = None) -> None:
        """Send ``setup`` to the workers, and let them take tasks. Any beyond the limit idle."""
        for connection in self._connections[:max_workers]:
            thread = threading.Thread(target=self._feed, args=(connection, setup), daemon=True)
            thread.start()
            self._threads.append(thread)

    def close(self) -> None:
        """End the workers at once. Unfinished tasks fail."""
        self.tasks.close()
        assert self._process.stdin is not None
        self._process.stdin.close()
        if self._process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_SECONDS)
            # The first worker ends the others, unless it is still importing or has died.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        for thread in self._threads:
            thread.join()
        for connection in self._connections:
            connection.close()

    def _feed(self, connection: Connection, setup: bytes) -> None:
        with suppress(OSError):  # a dead worker is reported with its first task
            connection.send_bytes(setup)
        while task := self.tasks.take():
            try:
                connection.send_bytes(task.name.encode())
                connection.send_bytes(task.serialise())
                task.reply.set_result(connection.recv_bytes())
            except (EOFError, OSError):
                problem = (
                    f"a worker process died while it ran {task.name}, perhaps out of memory;"
                    " continue with --resume and fewer --workers"
                )
                self.tasks.close(RunError(problem))
                self.tasks.put(task)
