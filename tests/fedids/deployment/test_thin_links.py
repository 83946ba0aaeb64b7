"""A compressed deployment with a hostile edge, against its simulation."""

from collections import Counter

import pytest

import fedids as api
from cloud_server.checkpoint import Checkpoint
from cloud_server.history import History
from cloud_server.stages import Traffic
from tests.deployments import wait_for
from tests.slow_links import deployed_behind_relays
from tests.support import READ_CSV, SHORT_REFIT, fedids, weights_of


def test_a_restart_changes_no_weight_bytes_are_the_wires_and_status_names_the_edge(
    flows_csv, tmp_path
):
    settings = {"edges": 3, "gateways": 1, "rounds": 8, "local_epochs": 1, "compression": "top-k"}
    settings |= SHORT_REFIT | {
        "partition": "iid",
        "hostile_edges": 1,
        "attack": "scale",
        "network": {"edge": {"latency_ms": 20}},
    }
    run = api.simulate(data=flows_csv, out=tmp_path / "run", device="cpu", **settings, **READ_CSV)
    [hostile] = run.metrics.hostile_edges
    with deployed_behind_relays(run.config, tmp_path) as (site, relays):
        honest = next(edge for edge in site.edges if edge != hostile)
        site.start("cloud")
        wait_for(lambda: len(site.history()) >= 3)
        site.kill(honest)
        site.start(honest)
        wait_for((site.run_folder() / "verdict.json").exists)
        carried = Counter(relays.carried)
        wait_for(lambda: site.have_the_model(*site.names))
        assert site.weights(honest) == weights_of(run.folder)
        assert not list(site.node(honest).glob("state/compression/*/*"))
        for node in ("cloud", "gateway-1"):
            wait_for(lambda node=node: site.status(hostile, node).stands_out)
        assert f"{hostile} stands out: its update" in fedids("status", site.node("cloud")).stdout
        assert not site.status(honest).stands_out

    progress = Checkpoint.load(site.run_folder() / "checkpoint.safetensors").progress
    counted = Traffic.total(progress.stages(History(site.run_folder() / "history.jsonl").read()))
    for hop in ("bytes_to_gateways", "bytes_to_cloud"):
        # The wire also has handshakes, statuses and acknowledgements.
        assert 0.85 * carried[hop] < getattr(counted, hop) < carried[hop]
        assert getattr(run.metrics.traffic, hop) == pytest.approx(getattr(counted, hop), rel=0.01)
