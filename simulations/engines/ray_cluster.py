"""The Ray engine, which runs the edges on a running cluster and needs no shared disk.

It never starts a cluster, because Ray's head node queries cloud metadata addresses however it is
configured.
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
from simulations.engines.tasks import TaskQueue
from simulations.engines.tiers import queued_grid
from simulations.hostile import AttackPlan
from simulations.scenario import Scenario

_MAX_WORKERS_LOST = 3
"""If one task loses more workers than this, the task is taken to be what kills them."""
_CONNECT_SECONDS = 5
_REMIND_SECONDS = 30
_GIVE_UP_SECONDS = 600

_log = logging.getLogger(__name__)


@contextmanager
def ray_grid(scenario: Scenario, plugins: Plugins) -> Iterator[Grid]:
    with ExitStack() as stack:
        if not ray.is_initialized():
            _connect(scenario.config.ray_address or os.environ.get("RAY_ADDRESS"))
            stack.callback(ray.shutdown)
        edge_tables = {
            name: ray.put(_edge_table(scenario.table, rows))
            for name, rows in scenario.edges.items()
        }
        arguments = (
            edge_tables,
            scenario.config.device,
            pickle_plugins(plugins),
            scenario.attack_plan,
            version("fedids"),
        )
        actor: Any = ray.remote(_Worker)
        actors = _ActorPool(lambda resources: actor.options(**resources).remote(*arguments))
        stack.callback(actors.close)
        actors.start(_worker_resources(scenario.config, len(edge_tables)))
        yield stack.enter_context(queued_grid(scenario, plugins, actors.tasks))


def _connect(address: str | None) -> None:
    if address is None:
        raise InputError("--engine ray needs a running cluster: --set ray_address=HOST:PORT")
    try:
        # Ray would retry an unreachable cluster for many minutes, so connect once first.
        socket.create_connection(split_address(address), _CONNECT_SECONDS).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"cannot join the Ray cluster at {address}: {error}") from error


def _edge_table(table: FlowTable, rows: Rows) -> FlowTable:
    arrays: dict[str, Any] = {name: array[rows] for name, array in table_arrays(table).items()}
    return replace(table, folder=None, **arrays)


def _worker_resources(config: SimulationConfig, edges: int) -> list[dict[str, Any]]:
    """Return what each worker requests from Ray. GPUs are used first, and then the other cores."""
    resources = ray.cluster_resources()  # type: ignore[no-untyped-call]
    cores = int(resources.get("CPU", 0))
    on_gpus = 0 if config.device == "cpu" else int(resources.get("GPU", 0)) * WORKERS_PER_GPU
    slots: list[dict[str, Any]] = [{"num_gpus": 1 / WORKERS_PER_GPU}] * min(on_gpus, cores)
    if config.device != "cuda":
        slots += [{"num_gpus": 0}] * (cores - len(slots))
    if not slots:
        raise InputError(f"the Ray cluster has no {'GPU' if cores else 'CPU'} to train on")
    limit = edges if config.workers == "auto" else min(config.workers, edges)
    return [slot | {"num_cpus": 1, "scheduling_strategy": "SPREAD"} for slot in slots[:limit]]


class _Worker:
    """A Ray actor. It fetches an edge's rows from the object store when it first runs that edge."""

    def __init__(
        self,
        edge_tables: dict[str, Any],
        device: str,
        plugins: bytes,
        attack_plan: AttackPlan,
        run_version: str,
    ) -> None:
        if version("fedids") != run_version:
            raise RunError(
                f"this node has fedids {version('fedids')}, and the run has {run_version}"
            )
        device = device if ray.get_gpu_ids() else "cpu"
        self._host = EdgeHost(
            lambda edge: Selection.whole(ray.get(edge_tables[edge])), device, plugins, attack_plan
        )

    def ready(self) -> None:
        pass

    def answer(self, edge: str, message: bytes) -> bytes:
        return self._host.answer(edge, message)


class _ActorPool:
    """Runs a thread for each actor, which feeds it tasks and replaces it if it is lost."""

    def __init__(self, create_actor: Callable[[dict[str, Any]], Any]) -> None:
        self.tasks = TaskQueue()
        self._create_actor = create_actor
        self._working: set[int] = set()
        self._threads: list[threading.Thread] = []
        self._closed = threading.Event()

    def start(self, slots: list[dict[str, Any]]) -> None:
        self._threads = [threading.Thread(target=self._watch_for_room, daemon=True)] + [
            threading.Thread(target=self._keep_actor_running, args=slot, daemon=True)
            for slot in enumerate(slots)
        ]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self.tasks.close()
        self._closed.set()
        for thread in self._threads:
            thread.join()

    def _keep_actor_running(self, number: int, resources: dict[str, Any]) -> None:
        failed_starts = 0
        while self.tasks.failure is None:
            actor = self._create_actor(resources)
            try:
                # This waits until the cluster has room. Meanwhile other workers take the tasks.
                self._result(actor.ready.remote())
                failed_starts = 0
                self._working.add(number)
                self._feed(actor)
            except RayError as error:
                if (failed_starts := failed_starts + 1) > _MAX_WORKERS_LOST:
                    advice = "every node needs this version of fedids"
                    self.tasks.close(
                        RunError(f"a Ray worker cannot start ({advice}): {_last_line(error)}")
                    )
            except RunError:
                return
            finally:
                self._working.discard(number)
                ray.kill(actor)

    def _feed(self, actor: Any) -> None:
        while task := self.tasks.take():
            try:
                task.reply.set_result(
                    self._result(actor.answer.remote(task.name, task.serialise()))
                )
            except (RayError, RunError) as error:
                task.workers_lost += 1
                is_lost = isinstance(error, RayActorError) or not isinstance(error, RayTaskError)
                if not is_lost or task.workers_lost > _MAX_WORKERS_LOST:
                    self.tasks.close(RunError(f"Ray cannot run {task.name}: {_last_line(error)}"))
                elif self.tasks.failure is None:
                    _log.warning("a Ray worker was lost; another runs %s again", task.name)
                self.tasks.put(task)
                return

    def _result(self, call: Any) -> Any:
        while not ray.wait([call], timeout=0.5)[0]:
            if self.tasks.failure is not None:
                raise self.tasks.failure
        return ray.get(call)

    def _watch_for_room(self) -> None:
        last_working = time.monotonic()
        while not self._closed.wait(_REMIND_SECONDS):
            if self._working:
                last_working = time.monotonic()
            elif time.monotonic() - last_working < _GIVE_UP_SECONDS:
                _log.warning("waiting for the Ray cluster to have room for a worker")
            else:
                self.tasks.close(RunError("the Ray cluster has no room; continue with --resume"))


def _last_line(error: Exception) -> str:
    """Return the last line of a Ray error, whose message holds a whole traceback."""
    return str(error).strip().splitlines()[-1]
