"""Runs any of a scenario's edges inside one worker process."""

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
from simulations.hostile import AttackPlan

WORKERS_PER_GPU = 4
"""Each worker holds its own CUDA context, which takes several hundred megabytes."""


def pickle_plugins(plugins: Plugins) -> bytes:
    """Pickle the user's code for the workers of the same run, which alone read it."""
    try:
        return bytes(cloudpickle.dumps(plugins))
    except Exception as error:
        raise InputError(f"the model cannot be sent to a worker process: {error}") from error


class EdgeHost:
    """Builds each edge when its first message arrives, and keeps it for later ones."""

    def __init__(
        self,
        flows_of: Callable[[str], Selection],
        device: str,
        plugins: bytes,
        attack_plan: AttackPlan,
        worker: int = 0,
    ) -> None:
        self._flows_of, self._attack_plan = flows_of, attack_plan
        # One thread for each worker keeps float sums reproducible, and is also the fastest.
        self._families = Families(pickle.loads(plugins), Hardware(device, 1, worker))
        self._apps: dict[str, ClientApp] = {}

    def answer(self, name: str, message: bytes) -> bytes:
        """Answer a pickled message with a pickle of the reply and the CPU seconds that it took."""
        began = time.thread_time()
        if name not in self._apps:
            edge = self._attack_plan.make_edge(name, self._flows_of(name), self._families)
            self._apps[name] = client_app(edge.answer, self._families.phases, reveal_errors=True)
        reply = self._apps[name](pickle.loads(message), new_context())
        return pickle.dumps((reply, time.thread_time() - began))
