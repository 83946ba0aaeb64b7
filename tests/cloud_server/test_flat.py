"""A cloud without gateways treats its edges as a gateway does."""

from functools import partial

import numpy as np
import pytest

from cloud_server.cloud import Cloud
from cloud_server.flower_app import main
from cloud_server.supernodes import AdmittedSuperNodes
from edge_client.flower_app import app
from shared_models.config.settings import Settings
from shared_models.federation.flower import new_context
from shared_models.federation.grid import NodeGrid, node_id
from shared_models.federation.messages import Reply, Request, RoundStats
from shared_models.federation.phases.train import TRAIN
from shared_models.util.errors import InputError
from tests.support import at_once, deliver_to, federation, make_flows, make_spec, write_csv

WEIGHTS = {"parameters": np.zeros(1, np.float32)}


def train_round(folder, replies, plan, gateways=None):
    edges = {name: deliver_to(lambda *_, reply=reply: reply) for name, reply in replies.items()}
    request = Request(plan, WEIGHTS, 1)
    with federation(edges, gateways) as grid:
        return Cloud(request.settings, folder).run_round(grid, TRAIN, request).reply


def honest(names, rows=100):
    return dict.fromkeys(names, Reply(rows, WEIGHTS, RoundStats(edges=1)))


@pytest.mark.parametrize("gateways", [None, {"north": list("abc")}])
@pytest.mark.parametrize(
    "claim",
    [
        {"edges": 500},
        {"stand_out": {"b": "it is hostile"}},
        {"left_out": {"b": "sent rubbish"}},
        {"bytes_to_edges": 10**12},
        {"rows_trained": 1 << 50},
    ],
)
def test_an_edge_speaks_only_of_itself(tmp_path, claim, gateways):
    replies = honest("bc") | {"a": Reply(100, WEIGHTS, RoundStats(**claim))}
    stats = train_round(tmp_path, replies, Settings(), gateways).stats
    assert (stats.edges, list(stats.left_out), stats.stand_out) == (2, ["a"], {})


def test_an_edge_counts_for_no_more_rows_than_the_survey_allows(tmp_path):
    spec = make_spec(make_flows(100)).model_copy(update={"most_rows": 150})
    assert train_round(tmp_path, honest("ab", 10**6) | honest("c"), spec).rows == 400


def test_the_cloud_draws_its_share_of_the_edges(tmp_path):
    assert train_round(tmp_path, honest("abcdefgh"), Settings(edge_share=0.25)).stats.edges == 2


def flwr_run(folder, **run_config):
    context = new_context()
    context.run_config.update({"out": str(folder), "nodes": 4, "settings": "", "set": ""})
    context.run_config.update(run_config)
    main(NodeGrid({}), context)


@pytest.mark.parametrize("assignment", ["gateway_rounds=2", "compress.to_edges=int8"])
def test_flwr_run_refuses_settings_that_need_gateways(tmp_path, assignment):
    with pytest.raises(InputError, match=f"{assignment.split('=')[0]} does nothing .* no gateways"):
        flwr_run(tmp_path, set=assignment)


def test_flwr_run_counts_only_the_drawn_edges_for_a_rule(tmp_path):
    with pytest.raises(InputError, match="the cloud has 4, of which edge_share draws 2"):
        flwr_run(tmp_path, set="aggregator=median edge_share=0.5")


def test_flwr_run_takes_only_supernodes_whose_greeting_a_gateway_would_take(tmp_path, caplog):
    def deliver(options, message):
        context = new_context()
        context.node_config.update(options)
        return at_once(app(message, context))

    good = {"data": str(write_csv(tmp_path / "flows.csv", 50)), "label": "kind", "benign": "benign"}
    nodes = NodeGrid({"good": partial(deliver, good), "lost": partial(deliver, {})})
    assert AdmittedSuperNodes(nodes, Settings()).get_node_ids() == [node_id("good")]
    assert not AdmittedSuperNodes(nodes, Settings(features="portable")).get_node_ids()
    assert "has native features and the cloud has portable" in caplog.text
