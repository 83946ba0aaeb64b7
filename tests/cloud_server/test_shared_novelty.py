"""No single site moves the threshold of the shared novelty score, and a new device is learned."""

from dataclasses import replace

import numpy as np
import pytest

from shared_models.federation.phases.novelty import NOVELTY
from shared_models.federation.phases.profile import PROFILE
from shared_models.model.novelty import novelty_scores
from tests.support import deliver_to, make_edge, make_flows, train_federation

SITES = dict.fromkeys("abcd", 2000)
TWO_GATEWAYS = {"north": ["a", "b"], "south": ["c", "d"]}
TREES = pytest.mark.parametrize("gateways", [None, TWO_GATEWAYS], ids=["flat", "gateways"])
RULES = pytest.mark.parametrize("aggregator", ["clip", "mean"])


@pytest.fixture(autouse=True)
def without_the_export(monkeypatch):
    monkeypatch.setattr(
        "shared_models.families.neural.family.export_onnx", lambda network, spec: None
    )


def benign(rows, seed, **options):
    return make_flows(rows, seed=seed, label=[0] * rows, services=3, **options)


def sites(sizes=SITES):
    return {name: benign(rows, n, ordered=True) for n, (name, rows) in enumerate(sizes.items())}


def with_a_new_device(flows, rows):
    """Its flows are the last ones, and are like no others."""
    flows.table.numeric[-rows:] = np.random.default_rng(rows).normal(1, 0.02, (rows, 6)) * 400
    return flows


def attack():
    flows = benign(500, 98)
    flows.table.numeric[:, :2] *= 40
    return flows


def novel_share(model, flows):
    encoded = model.spec.encoder.bind(flows)(np.arange(len(flows)))
    return np.mean(novelty_scores(model.profile, encoded) >= model.novelty_threshold)


def fitted(folder, edges, gateways=None, **settings):
    return train_federation(folder, edges, gateways, model="ann", **settings)[0]


def lying(flows, phase, lie):
    edge = make_edge("a", flows)

    def answer(asked, request):
        reply = edge.answer(asked, request)
        return lie(reply) if asked is phase else reply

    return deliver_to(answer)


def voting_for(cut):
    def lie(reply):
        votes = np.zeros_like(reply.arrays["votes"])
        votes[cut] = 1
        return replace(reply, arrays={"votes": votes, "chances": np.array([0.5 * (cut == 0)])})

    return lie


def assert_sound(model):
    assert novel_share(model, benign(4000, 99)) < 0.02
    assert novel_share(model, attack()) > 0.9


@TREES
@RULES
def test_a_device_at_the_end_of_one_log_is_learned_and_deafens_no_site(
    tmp_path, gateways, aggregator
):
    edges = sites()
    before = fitted(tmp_path / "before", edges, gateways, aggregator=aggregator)
    edges["a"] = with_a_new_device(benign(2150, 0, ordered=True), 150)
    after = fitted(tmp_path / "after", edges, gateways, aggregator=aggregator)
    assert after.novelty_threshold == pytest.approx(before.novelty_threshold, rel=0.3)
    assert_sound(after)
    device = with_a_new_device(benign(100, 97), 100)
    assert (novel_share(before, device), novel_share(after, device)) == (1, 0)


@pytest.mark.parametrize("count", [1, 2])
def test_one_or_two_sites_learn_a_new_device_too(tmp_path, count):
    edges = sites(dict.fromkeys("ab"[:count], 3000))
    with_a_new_device(edges["a"], 150)
    model = fitted(tmp_path, edges)
    assert_sound(model)
    assert novel_share(model, with_a_new_device(benign(100, 97), 100)) == 0


@TREES
@RULES
@pytest.mark.parametrize("cut", [0, -1])
def test_a_false_vote_moves_the_threshold_little(tmp_path, gateways, aggregator, cut):
    edges = sites()
    edges["a"] = lying(edges["a"], NOVELTY, voting_for(cut))
    assert_sound(fitted(tmp_path, edges, gateways, aggregator=aggregator))


@pytest.mark.parametrize("cut", [0, -1])
def test_of_two_sites_one_can_move_it_only_as_far_as_a_usual_value(tmp_path, cut):
    edges = sites({"a": 2000, "b": 2000})
    edges["a"] = lying(edges["a"], NOVELTY, voting_for(cut))
    model = fitted(tmp_path, edges)
    assert model.novelty_threshold < 15
    assert novel_share(model, benign(4000, 99)) < 0.02


@TREES
def test_plain_fedavg_does_not_let_a_huge_site_decide_what_is_normal(tmp_path, gateways):
    def huge(reply):
        arrays = {name: array * 10_000 for name, array in reply.arrays.items()}
        return replace(reply, rows=reply.rows * 10_000, arrays=arrays)

    edges = sites()
    edges["a"] = lying(with_a_new_device(edges["a"], 2000), PROFILE, huge)
    model = fitted(tmp_path, edges, gateways, aggregator="mean")
    assert model.novelty_threshold < 10
    assert novel_share(model, benign(4000, 99)) < 0.02


def test_many_small_and_unequal_shards_of_one_data_set_get_about_the_rate(tmp_path):
    sizes = np.random.default_rng(0).lognormal(4, 1, 80).astype(int) + 12
    model = fitted(
        tmp_path,
        sites({f"e{n}": rows for n, rows in enumerate(sizes)}),
        alert={"novelty_rate": 0.01},
    )
    assert 0.005 < novel_share(model, benign(20_000, 99)) < 0.02
