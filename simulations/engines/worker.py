"""The program that `WorkerPool` starts: imports once, then forks into one worker per socket.

Forking here, in a fresh process, shares the imports' time and memory between the workers. Forking
the user's own process instead would copy its threads' locks and its CUDA state.
"""

import gc
import os
import pickle
import signal
import sys
import threading
from multiprocessing.connection import Connection

import shared_models.families.neural.family  # noqa: F401 (loads torch once, before the fork)
from edge_client.ingest.store import open_table
from shared_models.flows.selection import Selection
from simulations.engines.edge_host import EdgeHost


def main(sockets: list[int]) -> None:
    gc.freeze()  # or collections would write to the shared pages, and so copy them
    number, forked = 0, list[int]()
    for candidate in range(1, len(sockets)):
        if (child := os.fork()) == 0:
            number, forked = candidate, []
            break
        forked.append(child)
    for other in set(sockets) - {sockets[number]}:
        os.close(other)
    lifeline = threading.Thread(target=_end_with_parent, args=(forked,))
    lifeline.start()
    with Connection(sockets[number]) as connection:
        try:
            _serve(connection, number)
        except (EOFError, ConnectionError):
            lifeline.join()


def _serve(connection: Connection, number: int) -> None:
    folder, edges, device, plugins, hostility = pickle.loads(connection.recv_bytes())
    table = open_table(folder)
    host = EdgeHost(lambda edge: Selection(table, edges[edge]), device, plugins, hostility, number)
    while True:
        edge = connection.recv_bytes().decode()
        connection.send_bytes(host.answer(edge, connection.recv_bytes()))


def _end_with_parent(forked: list[int]) -> None:
    """Standard input closes when the parent is done, and also when it is killed."""
    os.read(sys.stdin.fileno(), 1)
    for child in forked:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    os._exit(0)


if __name__ == "__main__":
    main([int(argument) for argument in sys.argv[1:]])
