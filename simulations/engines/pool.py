"""Worker processes that take edges' messages from one shared queue."""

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
from simulations.engines.jobs import JobQueue

_SECONDS_TO_END = 0.5


class WorkerPool:
    """Starts at once, so that the workers load torch while the caller reads its data."""

    def __init__(self, size: int) -> None:
        pairs = [socket.socketpair() for _ in range(size)]
        theirs = [pair[1].fileno() for pair in pairs]
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "simulations.engines.worker", *map(str, theirs)],
            stdin=subprocess.PIPE,
            pass_fds=theirs,
            env=os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is ours to handle
        )
        for _, their_end in pairs:
            their_end.close()
        self._connections = [Connection(our_end.detach()) for our_end, _ in pairs]
        self.jobs = JobQueue()
        self._threads: list[threading.Thread] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def assign(self, assignment: bytes, workers: int) -> None:
        """Tell that many workers what to host; any others stay idle."""
        for connection in self._connections[:workers]:
            thread = threading.Thread(target=self._feed, args=(connection, assignment), daemon=True)
            thread.start()
            self._threads.append(thread)

    def close(self) -> None:
        """Ends the workers wherever they are. Jobs that are still open fail."""
        self.jobs.close()
        assert self._process.stdin is not None
        self._process.stdin.close()
        try:
            self._process.wait(_SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        for thread in self._threads:
            thread.join()
        for connection in self._connections:
            connection.close()

    def _feed(self, connection: Connection, assignment: bytes) -> None:
        with suppress(OSError):  # a worker that has died shows with its first job
            connection.send_bytes(assignment)
        while job := self.jobs.take():
            try:
                connection.send_bytes(job.edge.encode())
                connection.send_bytes(job.message())
                job.reply.set_result(connection.recv_bytes())
            except (EOFError, OSError):
                problem = (
                    f"a worker process died while it ran {job.edge}, perhaps out of memory;"
                    " go on with --resume, and fewer --workers"
                )
                self.jobs.close(RunError(problem))
                self.jobs.put_back(job)
