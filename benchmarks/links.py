"""Checks the simulator's estimates against real nodes on slow links, for `robustness.py`."""

import tempfile
from pathlib import Path

import fedids
from cloud_server.checkpoint import Checkpoint
from cloud_server.cloud import CHECKPOINT_FILE, HISTORY_FILE
from cloud_server.history import History
from tests.deployments import wait_for
from tests.slow_links import deployed_behind_relays

FEDERATION = {"edges": 2, "gateways": 2, "partition": "iid", "max_rows": 30_000, "rounds": 4}
FEDERATION |= {"refit": {"scope": "output"}}
"""There are no more edges than cores, so that each edge has a core to itself."""
THIN = {
    "edge": {"mbps": 1, "down_mbps": 4, "latency_ms": 40},
    "gateway": {"mbps": 10, "latency_ms": 20},
}
CASES = {
    "Edges 1 Mbit/s up, 4 down, 40 ms; gateways 10 Mbit/s, 20 ms": {"network": THIN},
    "The same, with `top-k`": {"network": THIN, "compression": "top-k"},
    "Edges 100 Mbit/s, 1 ms; gateways 0.5 Mbit/s, 150 ms; `int8`": {
        "network": {
            "edge": {"mbps": 100, "latency_ms": 1},
            "gateway": {"mbps": 0.5, "latency_ms": 150},
        },
        "compression": "int8",
    },
}


def link_rows(data):
    for title, settings in CASES.items():
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            run = fedids.simulate(
                data=data, out=folder / "run", device="cpu", **FEDERATION, **settings
            )
            with deployed_behind_relays(run.config, folder) as (site, relays):
                site.start("cloud")
                wait_for((site.run_folder() / "verdict.json").exists, 900)
                progress = Checkpoint.load(site.run_folder() / CHECKPOINT_FILE).progress
                stages = progress.stages(History(site.run_folder() / HISTORY_FILE).read())
        estimate, measured = run.metrics.estimated_seconds, sum(stage.seconds for stage in stages)
        counted, carried = (
            sum(traffic[hop] for hop in ("bytes_to_gateways", "bytes_to_cloud"))
            for traffic in (dict(run.metrics.traffic), relays.carried)
        )
        times = [f"{estimate:.1f}", f"{measured:.1f}", f"{estimate / measured - 1:+.0%}"]
        yield [title, *times, f"{counted / 1e3:,.0f}", f"{carried / 1e3:,.0f}"]
