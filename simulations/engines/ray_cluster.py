"""The Ray engine: edges on the CPUs and GPUs of a running cluster, which needs no shared disk.

It never starts a cluster: Ray's head asks cloud metadata addresses about the machine, whatever
its switches say.
"""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError

from edge_client.ingest.store import table_arrays
from shared_models.families.plugins import Plugins
from shared_models.federation.flower import Grid
from shared_models.flows.selection import Selection
from shared_models.flows.table import FlowTable, Rows
from shared_models.util.addresses import split_address
from shared_models.util.errors import InputError, RunError
from simulations.config import SimulationConfig
from simulations.engines.edge_host import WORKERS_PER_GPU, EdgeHost, pickle_plugins
from simulations.engines.jobs import JobQueue
from simulations.engines.tiers import queued_grid
from simulations.hostile import Hostility
from simulations.scenario import Scenario

_MOST_WORKERS_LOST = 3
"""Over one message. More than that, and it is the message that kills them."""
_CONNECT_SECONDS = 5
_REMIND_SECONDS = 30
_GIVE_UP_SECONDS = 600

_log = logging.getLogger(__name__)


@contextmanager
def ray_grid(scenario: Scenario, plugins: Plugins) -> Iterator[Grid]:
    with ExitStack() as stack:
        if not ray.is_initialized():
            _attach(scenario.config.ray_address or os.environ.get("RAY_ADDRESS"))
            stack.callback(ray.shutdown)
        shares = {
            name: ray.put(_share(scenario.table, rows)) for name, rows in scenario.edges.items()
        }
        arguments = (
            shares,
            scenario.config.device,
            pickle_plugins(plugins),
            scenario.hostility,
            version("fedids"),
        )
        actor: Any = ray.remote(_Worker)
        crew = _Crew(lambda needs: actor.options(**needs).remote(*arguments))
        stack.callback(crew.close)
        crew.start(_slots(scenario.config, len(shares)))
        yield stack.enter_context(queued_grid(scenario, plugins, crew.jobs))


def _attach(address: str | None) -> None:
    if address is None:
        raise InputError("--engine ray needs a running cluster: --set ray_address=HOST:PORT")
    try:
        # Ray itself would try a cluster that is gone for many minutes.
        socket.create_connection(split_address(address), _CONNECT_SECONDS).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"cannot join the Ray cluster at {address}: {error}") from error


def _share(table: FlowTable, rows: Rows) -> FlowTable:
    arrays: dict[str, Any] = {name: array[rows] for name, array in table_arrays(table).items()}
    return replace(table, folder=None, **arrays)


def _slots(config: SimulationConfig, edges: int) -> list[dict[str, Any]]:
    """What each worker asks of Ray: GPUs first, then the other cores."""
    resources = ray.cluster_resources()  # type: ignore[no-untyped-call]
    cores = int(resources.get("CPU", 0))
    on_gpus = 0 if config.device == "cpu" else int(resources.get("GPU", 0)) * WORKERS_PER_GPU
    slots: list[dict[str, Any]] = [{"num_gpus": 1 / WORKERS_PER_GPU}] * min(on_gpus, cores)
    if config.device != "cuda":
        slots += [{"num_gpus": 0}] * (cores - len(slots))
    if not slots:
        raise InputError(f"the Ray cluster has no {'GPU' if cores else 'CPU'} to train on")
    most = edges if config.workers == "auto" else min(config.workers, edges)
    return [slot | {"num_cpus": 1, "scheduling_strategy": "SPREAD"} for slot in slots[:most]]


class _Worker:
    """Fetches an edge's rows from Ray's object store when it first runs that edge."""

    def __init__(
        self, shares: dict[str, Any], device: str, plugins: bytes, hostility: Hostility, wanted: str
    ) -> None:
        if version("fedids") != wanted:
            raise RunError(f"this node has fedids {version('fedids')}, and the run has {wanted}")
        device = device if ray.get_gpu_ids() else "cpu"
        self._host = EdgeHost(
            lambda edge: Selection.whole(ray.get(shares[edge])), device, plugins, hostility
        )

    def ready(self) -> None:
        pass

    def answer(self, edge: str, message: bytes) -> bytes:
        return self._host.answer(edge, message)


class _Crew:
    """A thread for each worker, which feeds it and replaces it when it is lost."""

    def __init__(self, hire: Callable[[dict[str, Any]], Any]) -> None:
        self.jobs = JobQueue()
        self._hire = hire
        self._working: set[int] = set()
        self._threads: list[threading.Thread] = []
        self._closed = threading.Event()

    def start(self, slots: list[dict[str, Any]]) -> None:
        self._threads = [threading.Thread(target=self._watch, daemon=True)] + [
            threading.Thread(target=self._keep_filled, args=slot, daemon=True)
            for slot in enumerate(slots)
        ]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self.jobs.close()
        self._closed.set()
        for thread in self._threads:
            thread.join()

    def _keep_filled(self, number: int, needs: dict[str, Any]) -> None:
        failed_starts = 0
        while self.jobs.failure is None:
            actor = self._hire(needs)
            try:
                # Pending until the cluster has room, while the other workers take the jobs.
                self._result(actor.ready.remote())
                failed_starts = 0
                self._working.add(number)
                self._feed(actor)
            except RayError as error:
                if (failed_starts := failed_starts + 1) > _MOST_WORKERS_LOST:
                    advice = "every node needs this version of fedids"
                    self.jobs.close(
                        RunError(f"a Ray worker cannot start ({advice}): {_gist(error)}")
                    )
            except RunError:
                return
            finally:
                self._working.discard(number)
                ray.kill(actor)

    def _feed(self, actor: Any) -> None:
        while job := self.jobs.take():
            try:
                job.reply.set_result(self._result(actor.answer.remote(job.edge, job.message())))
            except (RayError, RunError) as error:
                job.workers_lost += 1
                is_lost = isinstance(error, RayActorError) or not isinstance(error, RayTaskError)
                if not is_lost or job.workers_lost > _MOST_WORKERS_LOST:
                    self.jobs.close(RunError(f"Ray cannot run {job.edge}: {_gist(error)}"))
                elif self.jobs.failure is None:
                    _log.warning("a Ray worker was lost; another runs %s again", job.edge)
                self.jobs.put_back(job)
                return

    def _result(self, call: Any) -> Any:
        while not ray.wait([call], timeout=0.5)[0]:
            if self.jobs.failure is not None:
                raise self.jobs.failure
        return ray.get(call)

    def _watch(self) -> None:
        staffed = time.monotonic()
        while not self._closed.wait(_REMIND_SECONDS):
            if self._working:
                staffed = time.monotonic()
            elif time.monotonic() - staffed < _GIVE_UP_SECONDS:
                _log.warning("waiting for the Ray cluster to have room for a worker")
            else:
                self.jobs.close(RunError("the Ray cluster has no room; go on with --resume"))


def _gist(error: Exception) -> str:
    """Ray's messages hold a whole traceback."""
    return str(error).strip().splitlines()[-1]
