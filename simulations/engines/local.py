"""The local engine, which runs the edges in worker processes on this machine's cores and GPUs."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from shared_models.families.plugins import Plugins
from shared_models.federation.flower import Grid
from shared_models.networks.devices import choose_device
from simulations.engines.edge_host import WORKERS_PER_GPU, pickle_plugins
from simulations.engines.pool import WorkerPool
from simulations.engines.tiers import queued_grid
from simulations.scenario import Scenario


@contextmanager
def local_grid(pool: WorkerPool, scenario: Scenario, plugins: Plugins) -> Iterator[Grid]:
    config = scenario.config
    workers = len(scenario.edges)
    if config.workers == "auto" and choose_device(config.device).type == "cuda":
        workers = min(workers, WORKERS_PER_GPU * torch.cuda.device_count())
    setup = (
        scenario.table.folder,
        scenario.edges,
        config.device,
        pickle_plugins(plugins),
        scenario.attack_plan,
    )
    pool.start_tasks(pickle.dumps(setup), workers)
    try:
        with queued_grid(scenario, plugins, pool.tasks) as grid:
            yield grid
    finally:
        pool.close()
