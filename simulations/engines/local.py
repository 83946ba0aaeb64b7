"""The local engine: edges on this machine's cores and GPUs."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import cloudpickle
import torch

from shared_models.errors import InputError, RunError
from shared_models.federation.flower import Grid
from shared_models.networks.base import NetworkFactory
from shared_models.networks.building import choose_device
from simulations.engines.pool import WorkerPool
from simulations.engines.tiers import as_bytes, cloud_grid
from simulations.scenario import Scenario

_WORKERS_PER_GPU = 4
"""Each holds a CUDA context of its own, of some hundred megabytes."""


@contextmanager
def local_grid(
    scenario: Scenario, pool: WorkerPool, factory: NetworkFactory | None
) -> Iterator[Grid]:
    config = scenario.config
    workers = len(scenario.edges)
    if config.workers == "auto" and choose_device(config.device).type == "cuda":
        workers = min(workers, _WORKERS_PER_GPU * torch.cuda.device_count())
    try:
        # Only ever read by the workers that this process started, over a private socket.
        assignment = cloudpickle.dumps(
            (scenario.table.folder, scenario.edges, config.device, factory)
        )
    except Exception as error:
        raise InputError(f"{config.model} cannot be sent to a worker process: {error}") from error
    pool.assign(assignment, workers)
    edges = {
        name: as_bytes(partial(pool.submit, name, rows=len(rows)))
        for name, rows in scenario.edges.items()
    }
    try:
        with cloud_grid(edges, scenario.gateways) as grid:
            yield grid
    except RunError as error:
        raise pool.failure or error from None
    finally:
        pool.close()
