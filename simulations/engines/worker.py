"""The workers' side of a `WorkerPool`: one program that imports once, and forks into the workers.

Forking in a new process shares the time and memory of the imports between the workers. Forking the
user's own process instead would copy its threads' locks and its CUDA state. Workers talk only to
the process that started them, over private sockets, so tasks may be pickles.
"""

import gc
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

Handler = Callable[[str, bytes], bytes]
"""Takes a task's name and message, and returns its reply."""


def run_workers(
    make_handler: Callable[[bytes, int], Handler], *, process_per_task: bool = False
) -> None:
    """Fork into one worker for each socket on the command line, and run the pool's tasks.

    Each worker calls ``make_handler`` with the pool's setup message and its own number. With
    ``process_per_task``, each task runs in a new fork, so its time and peak memory are its own.
    """
    sockets = [int(argument) for argument in sys.argv[1:]]
    number = _fork_workers(len(sockets))
    for other in set(sockets) - {sockets[number]}:
        os.close(other)
    with Connection(sockets[number]) as connection, suppress(EOFError, ConnectionError):
        handle = make_handler(connection.recv_bytes(), number)
        while True:
            name, message = connection.recv_bytes().decode(), connection.recv_bytes()
            if not process_per_task:
                connection.send_bytes(handle(name, message))
            elif not _reply_from_fork(connection, handle, name, message):
                break  # the closed connection tells the pool that the task died


def _fork_workers(count: int) -> int:
    """Return this process's worker number. The original process is worker 0."""
    gc.freeze()  # otherwise garbage collection would write to the shared pages, and so copy them
    children = []
    for number in range(1, count):
        if (child := os.fork()) == 0:
            return number
        children.append(child)
    # This is no daemon thread, so worker 0 stays to end the others even if its own work fails.
    threading.Thread(target=_end_with_parent, args=(children,)).start()
    return 0


def _reply_from_fork(connection: Connection, handle: Handler, name: str, message: bytes) -> bool:
    """Run one task in a new process, and return whether that process replied."""
    if (child := os.fork()) == 0:
        try:
            connection.send_bytes(handle(name, message))
            os._exit(0)
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def _end_with_parent(workers: list[int]) -> None:
    """End every process once standard input closes, as it also does if the parent is killed."""
    os.read(sys.stdin.fileno(), 1)
    for worker in workers:
        os.kill(worker, signal.SIGKILL)
        os.waitpid(worker, 0)
    os.killpg(os.getpid(), signal.SIGKILL)  # this process, and any that still run tasks
