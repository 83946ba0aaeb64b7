"""The program of the local engine's workers. Each task is one message to one edge."""

import pickle

import shared_models.families.neural.family  # noqa: F401 (loads torch once, before the fork)
from edge_client.ingest.store import open_table
from shared_models.flows.selection import Selection
from simulations.engines.edge_host import EdgeHost
from simulations.engines.worker import Handler, run_workers


def _make_handler(setup: bytes, worker: int) -> Handler:
    folder, edges, device, plugins, attack_plan = pickle.loads(setup)
    table = open_table(folder)
    host = EdgeHost(
        lambda name: Selection(table, edges[name]), device, plugins, attack_plan, worker
    )
    return host.answer


if __name__ == "__main__":
    run_workers(_make_handler)
