"""Simulated links, dropouts and hostile edges."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from shared_models.families.neural.refit import REFIT, REFITTED, GradientLimits
from shared_models.families.registry import Families
from shared_models.federation.apps import client_app
from shared_models.federation.messages import Reply, Request
from shared_models.federation.parent import Parent
from shared_models.federation.phases.train import TRAIN
from shared_models.networks.building import build_network
from shared_models.networks.weights import read_weights
from shared_models.util.errors import InputError
from simulations.config import merge_config
from simulations.engines.link_simulator import LinkSimulator
from simulations.engines.tiers import cloud_grid, deliver_on_thread
from simulations.hostile import AttackPlan
from tests.support import make_edge, make_flows, make_spec

EDGES = [f"e{n}" for n in range(10)]
GATEWAYS = {"north": EDGES[:5], "south": EDGES[5:]}
ROWS = {name: range(rows) for rows, name in enumerate(EDGES)}
MEGABIT = {"parameters": np.zeros(1_000_000 // 32, np.float32)}


def config_of(**settings):
    return merge_config({}, {"data": "unread", "out": "unwritten", "rounds": 10} | settings)


def one_round(number=1, gateways=GATEWAYS, **settings):
    """Each edge takes 100 s on a core of this machine. Gives the stats, and the estimate."""
    config = config_of(**settings)
    links = LinkSimulator(config, EDGES, gateways)
    app = client_app(lambda phase, request: Reply(10, request.arrays), [TRAIN])
    with ThreadPoolExecutor(1) as thread:
        took = {
            name: partial(lambda n, _: links.compute_seconds.update({n: 100}), name)
            for name in EDGES
        }
        edges = {name: deliver_on_thread(app, thread, took[name]) for name in EDGES}
        with cloud_grid(edges, gateways, None, links) as grid:
            request, began = Request(config.base_settings(), MEGABIT, number), grid.estimated_time()
            reply = Parent("cloud").run_round(grid, TRAIN, request, None).reply
            return reply.stats, grid.estimated_time() - began


def test_a_round_takes_its_slowest_path_through_both_hops():
    edge = {"mbps": 0.01, "down_mbps": 0.1, "latency_ms": 5000}
    network = {"edge": edge, "gateway": {"mbps": 0.02}, "edge_speeds": [1, 0.5]}
    on_an_edge = 10 + 10 + 200 + 100
    assert one_round(network=network)[1] == pytest.approx(on_an_edge + 100, rel=0.02)
    assert one_round(network=network, gateways={})[1] == pytest.approx(on_an_edge, rel=0.02)
    twice = one_round(network=network, gateway_rounds=2)[1]
    assert twice == pytest.approx(2 * on_an_edge + 100, rel=0.02)


def test_slow_and_delayed_edges_miss_the_deadline_on_the_simulated_clock():
    stats, seconds = one_round(network={"edge_speeds": [1, 1, 1, 1, 0.1]}, deadline=150)
    assert stats.left_out == dict.fromkeys(["e4", "e9"], "no reply before the deadline")
    assert seconds == pytest.approx(150, abs=2)
    delays = {"network": {"delay_share": 0.3, "delay_seconds": 1e6}, "deadline": 150, "quorum": 0}
    late = [set(one_round(number, **delays)[0].left_out) for number in (1, 1, *range(2, 10))]
    assert late[0] == late[1] != late[2]
    assert 0.15 < np.mean(list(map(len, late))) / len(EDGES) < 0.45


def test_dropouts_are_drawn_anew_by_seed_and_never_cost_the_quorum():
    missing = [
        set(one_round(n, network={"drop_share": 0.3}, quorum=0)[0].left_out) for n in (1, 1, 2)
    ]
    assert missing[0] == missing[1] != missing[2]
    assert len(missing[0]) == len(missing[2]) == 3
    for number in range(1, 9):
        assert len(one_round(number, network={"drop_share": 0.6})[0].left_out) <= 3
    with pytest.raises(InputError, match="quorum"):
        one_round(network={"drop_share": 0.8})


def test_dropouts_among_the_drawn_edges_do_not_cost_the_quorum():
    settings = {"rounds": 12, "edge_share": 0.2, "network": {"drop_share": 0.4}}
    for number in range(1, 13):
        assert not one_round(number, **settings)[0].left_out.keys() & GATEWAYS.keys()


def test_hostile_edges_are_spread_or_together():
    def under_each(**settings):
        chosen = AttackPlan.of(config_of(**settings), ROWS, GATEWAYS).edges
        return sorted(len(set(chosen) & set(site)) for site in GATEWAYS.values())

    assert under_each(hostile_edges=4) == [2, 2]
    assert under_each(hostile_share=0.4, hostile_placement="together") == [0, 4]
    largest = config_of(hostile_edges=2, hostile_placement="largest")
    assert AttackPlan.of(largest, ROWS, GATEWAYS).edges == ("e8", "e9")
    with pytest.raises(InputError, match="none would be honest"):
        under_each(hostile_edges=10)


@pytest.mark.parametrize(("attack", "factor"), [("sign-flip", -1), ("scale", 100), ("noise", 100)])
def test_an_attack_changes_both_updates_and_gradients(attack, factor):
    flows = make_flows(300)
    spec, honest = make_spec(flows, model="ann"), make_edge("e0", flows)
    attack_plan = AttackPlan.of(config_of(hostile_edges=1, attack=attack), ROWS, GATEWAYS)
    honest.name = attack_plan.edges[0]
    hostile = attack_plan.make_edge(honest.name, flows, Families())
    weights = read_weights(build_network(spec))
    refitted = {REFITTED: weights["parameters"], "limits": np.array(GradientLimits())}
    for phase, name, more in [(TRAIN, "parameters", {}), (REFIT, "gradient", refitted)]:
        request = Request(spec, weights | more, 1)
        true, false = (
            (edge.answer(phase, request).arrays[name] - weights.get(name, 0)).ravel()
            for edge in (honest, hostile)
        )
        assert np.linalg.norm(false) / np.linalg.norm(true) == pytest.approx(abs(factor), rel=0.2)
        cosine = true @ false / np.linalg.norm(true) / np.linalg.norm(false)
        assert cosine == pytest.approx(0 if attack == "noise" else np.sign(factor), abs=0.25)
