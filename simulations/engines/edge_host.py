"""Any of a scenario's edges, in one worker process."""

import pickle
import time
from collections.abc import Callable

import cloudpickle

from shared_models.families.plugins import Hardware, Plugins
from shared_models.families.registry import Families
from shared_models.federation.apps import client_app
from shared_models.federation.flower import ClientApp, new_context
from shared_models.flows.selection import Selection
from shared_models.util.errors import InputError
from simulations.hostile import Hostility

WORKERS_PER_GPU = 4
"""Each holds a CUDA context of its own, of some hundred megabytes."""


def pickle_plugins(plugins: Plugins) -> bytes:
    """Only the workers of the user's own run read this pickle."""
    try:
        return bytes(cloudpickle.dumps(plugins))
    except Exception as error:
        raise InputError(f"the model cannot be sent to a worker process: {error}") from error


class EdgeHost:
    def __init__(
        self,
        flows_of: Callable[[str], Selection],
        device: str,
        plugins: bytes,
        hostility: Hostility,
        worker: int = 0,
    ) -> None:
        self._flows_of, self._hostility = flows_of, hostility
        # Sums depend on the number of threads, and one each is also the fastest use of the cores.
        self._families = Families(pickle.loads(plugins), Hardware(device, 1, worker))
        self._apps: dict[str, ClientApp] = {}

    def answer(self, name: str, message: bytes) -> bytes:
        """A pickle of the reply, and of the seconds that it took."""
        began = time.thread_time()
        if name not in self._apps:
            edge = self._hostility.edge(name, self._flows_of(name), self._families)
            self._apps[name] = client_app(edge.answer, self._families.phases, reveal_errors=True)
        reply = self._apps[name](pickle.loads(message), new_context())
        return pickle.dumps((reply, time.thread_time() - began))
