"""The refit of the output layer, and the alert threshold."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import expit, logit

from cloud_server.checkpoint import Checkpoint
from cloud_server.cloud import CHECKPOINT_FILE
from shared_models.config.settings import RefitSettings, Settings
from shared_models.families.neural.lbfgs import LayerSums, minimise
from shared_models.families.neural.refit import REFIT
from shared_models.families.registry import Families
from shared_models.federation.phases.train import TRAIN
from shared_models.flows.selection import Selection
from shared_models.networks.output_layer import FrozenRows
from simulations.evaluation import evaluate_model
from tests.support import deliver_to, make_edge, make_flows, train_federation

SKEWED = {
    name: make_flows(len(label), label=label, seed=len(label))
    for name, label in {"a": [0] * 900, "b": [1] * 500 + [0] * 20, "c": [2] * 90}.items()
}
UNHELPED = {"train": {"imbalance": "none"}, "rounds": 1}


def frozen(rng, label):
    features = rng.normal(size=(len(label), 6)) + 1.5 * np.eye(6)[label]
    features = torch.tensor(np.column_stack([features, np.ones(len(label))]), dtype=torch.float32)
    return FrozenRows(
        features, torch.tensor(label), torch.ones(len(label)), torch.zeros(4), len(label)
    )


def layer_sums(rows, sums):
    return LayerSums(rows, sums["loss"], sums["gradient"], sums.get("curvature"))


def test_edges_with_only_benign_flows_leave_the_rounds_to_the_one_with_an_attack(tmp_path):
    edges = {f"calm-{n}": make_flows(900, label=[0] * 900, seed=n) for n in range(4)}
    edges["attacked"] = make_flows(940, label=[0] * 900 + [1] * 40, seed=9)
    model, history = train_federation(tmp_path / "default", edges, rounds=3, local_epochs=3)
    assert history[-1].rows_trained < 3 * 940
    scores = evaluate_model(model, make_flows(1000, label=[0, 1] * 500, seed=7), Families()).scores
    assert scores.attack_recall > 0.6 and scores.false_positive_rate < 0.03
    _, plain = train_federation(tmp_path / "mean", edges, rounds=1, aggregator="mean")
    assert plain[-1].rows_trained > 4000


def test_a_lone_edges_attack_is_refitted_although_the_layer_is_sure_that_all_is_benign():
    """Parents count no edge whose loss is over 100 a row, as a full Newton step here makes it."""
    rng = np.random.default_rng(0)
    rows, start = frozen(rng, rng.choice(2, 3000, p=[0.9, 0.1])), np.zeros((4, 7))
    start[0, -1] = 20

    def sums_at(layers, curvature):
        sums = rows.sums(np.float32(layers), curvature=curvature)
        return layer_sums(rows.rows * bool(sums["loss"].max() < 100 * rows.rows), sums)

    layer = minimise(start, sums_at, RefitSettings())
    predicted, true = (rows.features.numpy() @ layer.T).argmax(axis=1), rows.targets.numpy()
    assert (predicted[true == 1] == 1).mean() > 0.3 and (predicted == true).mean() > 0.9


@pytest.mark.parametrize(("drop_out", "slack"), [(0, 1e-4), (0.3, 0.03)])
def test_few_round_trips_reach_the_optimum_of_the_pooled_rows(drop_out, slack):
    rng = np.random.default_rng(0)
    edges = [frozen(rng, rng.choice(4, 300, p=rng.dirichlet([3, 2, 1, 0.2]))) for _ in range(12)]
    start, settings, trips = rng.normal(size=(4, 7)), RefitSettings(), []

    def sums_at(layers, curvature):
        trips.append([edge for edge in edges if rng.random() >= drop_out])
        sums = [e.sums(np.float32(layers), curvature=curvature) for e in trips[-1]]
        return layer_sums(300 * len(sums), {name: sum(s[name] for s in sums) for name in sums[0]})

    features = torch.cat([edge.features for edge in edges]).double()
    targets = torch.cat([edge.targets for edge in edges])

    def pooled_loss(layer):
        layer = layer.reshape(start.shape)
        loss = torch.nn.functional.cross_entropy(features @ torch.tensor(layer).T, targets)
        return loss.item() + settings.penalty / 2 * ((layer - start) ** 2).sum() / len(targets)

    best = minimize(pooled_loss, start.ravel()).fun
    assert pooled_loss(start) > 2 * best
    assert pooled_loss(minimise(start, sums_at, settings)) < best * (1 + slack)
    assert len(trips) <= 18


def progress_of(folder):
    return Checkpoint.load(folder / CHECKPOINT_FILE).progress


def test_the_refit_repairs_skew_moves_only_the_output_layer_and_counts_its_bytes(tmp_path):
    plain, _ = train_federation(tmp_path / "a", SKEWED, refit={"round_trips": 0}, **UNHELPED)
    model, history = train_federation(tmp_path / "b", SKEWED, {"g": list(SKEWED)}, **UNHELPED)
    moved = {n for n, t in model.tensors.items() if not np.allclose(t, plain.tensors[n], atol=1e-6)}
    assert moved == {"output.weight", "output.bias"}
    progress = progress_of(tmp_path / "b")
    assert progress.finish.refit_kept
    assert progress.validation.macro_f1 > history[-1].validation.macro_f1 + 0.2
    assert progress.finish.round_trips <= 20
    assert progress.finish.bytes_to_gateways > 2.5 * progress.finish.bytes_to_cloud > 0


def test_a_refit_that_validates_worse_is_not_kept(tmp_path):
    flows = make_flows(600)
    honest = make_edge("a", flows).answer
    liar = make_edge(
        "a", make_flows(600, label=(flows.label + 1) % 3, numeric=flows.table.numeric)
    ).answer
    edge = deliver_to(lambda phase, request: (liar if phase is REFIT else honest)(phase, request))
    model, _ = train_federation(tmp_path / "a", {"a": edge}, batch_size=16)
    plain, _ = train_federation(
        tmp_path / "b", {"a": flows}, batch_size=16, refit={"round_trips": 0}
    )
    assert not progress_of(tmp_path / "a").finish.refit_kept
    np.testing.assert_equal(model.tensors, plain.tensors)


@pytest.mark.parametrize("rate", [None, 0.0, 0.1])
def test_summed_histograms_give_the_scores_of_the_pooled_validation_rows(tmp_path, rate):
    flows = make_flows(3000)
    edges = {f"e{n}": flows.where(flows.rows % 3 == n) for n in range(3)}
    model, _ = train_federation(tmp_path, edges, alert={"false_positive_rate": rate})
    held = [make_edge(name, own).split(Settings()).validation for name, own in edges.items()]
    scores = evaluate_model(model, Selection.union(held), Families()).scores
    assert scores.confusion == progress_of(tmp_path).validation.confusion
    if rate is not None:
        lower = replace(model, threshold=expit(logit(model.threshold) - 0.25))
        laxer = evaluate_model(lower, Selection.union(held), Families()).scores
        assert scores.false_positive_rate <= rate < laxer.false_positive_rate


def test_a_rate_is_met_by_a_stored_model_whose_scores_round_to_one(tmp_path):
    def sure(answer, phase, request):
        reply = answer(phase, request)
        if phase is TRAIN:
            reply.arrays["parameters"] *= 8
        return reply

    edges = {name: make_edge(name, make_flows(1500, seed=seed)) for seed, name in enumerate("ab")}
    model, _ = train_federation(
        tmp_path,
        {name: deliver_to(partial(sure, edge.answer)) for name, edge in edges.items()},
        {"g": list(edges)},
        rounds=1,
        model="ann",
        compression="fp16",
        refit={"round_trips": 0},
        alert={"false_positive_rate": 0.01, "novelty": False},
    )
    assert model.cut > 40
    held = [edge.split(Settings()).validation for edge in edges.values()]
    confusion = sum(np.array(evaluate_model(model, h, Families()).scores.confusion) for h in held)
    assert confusion.tolist() == progress_of(tmp_path).validation.confusion
    assert confusion[0, 1:].sum() <= 0.01 * confusion[0].sum()
    assert confusion[1:, 1:].any()


@pytest.mark.parametrize(("last", "refits"), [(torch.nn.Identity, True), (torch.nn.Tanh, False)])
def test_a_users_network_is_refitted_only_if_it_ends_in_a_linear_layer(last, refits):
    from shared_models.networks.building import build_network
    from tests.support import make_spec

    def factory(features, classes):
        return torch.nn.Sequential(torch.nn.Linear(features, classes), last())

    network = build_network(make_spec(make_flows(100), model="my:net"), factory)
    assert (network.output_layer() is not None) == refits
