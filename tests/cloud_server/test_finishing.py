"""The refit as the cloud runs it, and the alert threshold."""

from concurrent.futures import Future
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.special import expit, logit

from cloud_server.checkpoint import Checkpoint
from cloud_server.cloud import CHECKPOINT_FILE
from shared_models.config.settings import Settings
from shared_models.families.neural.refit import REFIT
from shared_models.families.registry import Families
from shared_models.federation.absence import not_connected_reply
from shared_models.federation.phases.train import TRAIN
from shared_models.flows.selection import Selection
from simulations.evaluation import evaluate_model
from tests.support import at_once, deliver_to, make_edge, make_flows, train_federation

SKEWED = {
    name: make_flows(len(label), label=label, seed=len(label))
    for name, label in {"a": [0] * 900, "b": [1] * 500 + [0] * 20, "c": [2] * 90}.items()
}
UNHELPED = {"train": {"imbalance": "none"}, "rounds": 1, "model": "ann"}
EDGES = {name: make_flows(300, seed=seed) for seed, name in enumerate("abcd")}
TREE = {"north": ["a", "b"], "south": ["c", "d"]}


def test_edges_with_only_benign_flows_leave_the_rounds_to_the_one_with_an_attack(tmp_path):
    edges = {f"calm-{n}": make_flows(900, label=[0] * 900, seed=n) for n in range(4)}
    edges["attacked"] = make_flows(940, label=[0] * 900 + [1] * 40, seed=9)
    model, history = train_federation(
        tmp_path / "default", edges, rounds=3, local_epochs=3, refit={"scope": "output"}
    )
    assert history[-1].rows_trained < 3 * 940
    scores = evaluate_model(model, make_flows(1000, label=[0, 1] * 500, seed=7), Families()).scores
    assert scores.attack_recall > 0.6 and scores.false_positive_rate < 0.03
    _, plain = train_federation(tmp_path / "mean", edges, rounds=1, aggregator="mean")
    assert plain[-1].rows_trained > 4000


def progress_of(folder):
    return Checkpoint.load(folder / CHECKPOINT_FILE).progress


class LastRoundsTensors(dict):
    """The weights that the refit starts from, once `read` has been the run's `on_round`."""

    def __init__(self, folder):
        self._path = folder / CHECKPOINT_FILE

    def read(self, record):
        state = Checkpoint.load(self._path)
        spec = state.progress.spec
        self.update(Families().of(spec.settings.model).export_tensors(spec, state.weights))


@pytest.mark.parametrize("scope", ["network", "output"])
def test_the_refit_repairs_skew_moves_only_its_scope_and_counts_its_bytes(tmp_path, scope):
    of_rounds = LastRoundsTensors(tmp_path)
    settings = UNHELPED | {"model": "stwga", "refit": {"scope": scope, "round_trips": 16}}
    model, history = train_federation(
        tmp_path, SKEWED, {"g": list(SKEWED)}, on_round=of_rounds.read, **settings
    )
    progress = progress_of(tmp_path)
    assert progress.finish.refit_kept
    moved = {name for name, tensor in model.tensors.items() if (tensor != of_rounds[name]).any()}
    assert moved == ({"output.weight", "output.bias"} if scope == "output" else set(of_rounds))
    assert progress.finish.round_trips <= 16 + 6
    assert progress.finish.bytes_to_gateways > 2 * progress.finish.bytes_to_cloud > 0
    assert progress.validation.macro_f1 > history[-1].validation.macro_f1 + 0.2


def test_an_interrupted_refit_resumes_to_the_same_weights(tmp_path):
    def interrupt(record):
        raise KeyboardInterrupt

    settings = UNHELPED | {"refit": {"round_trips": 25, "batch_size": 300, "max_edges": 2}}
    whole, _ = train_federation(tmp_path / "whole", EDGES, TREE, **settings)
    with pytest.raises(KeyboardInterrupt):
        train_federation(tmp_path / "cut", EDGES, TREE, on_refit=interrupt, **settings)
    later = []
    resumed, _ = train_federation(tmp_path / "cut", EDGES, TREE, on_refit=later.append, **settings)
    np.testing.assert_equal(resumed.tensors, whole.tensors)
    finish, expected = (progress_of(tmp_path / name).finish for name in ("cut", "whole"))
    assert finish.refit_kept and [record.round_trip for record in later] == [25]
    assert finish.refit_history == expected.refit_history
    assert finish.round_trips == expected.round_trips


def watched_edges(asked, **in_the_refit):
    """Notes who is asked for each gradient. ``in_the_refit`` stands in for some edges there."""

    def deliver(name, usual, message):
        if message.metadata.message_type != REFIT.message_type:
            return usual(message)
        asked.append(name)
        return in_the_refit.get(name, usual)(message)

    return {
        name: partial(deliver, name, deliver_to(make_edge(name, flows).answer))
        for name, flows in EDGES.items()
    }


def test_the_refit_goes_on_without_an_absent_edge(tmp_path):
    asked = []
    edges = watched_edges(asked, a=lambda message: at_once(not_connected_reply(message)))
    train_federation(tmp_path, edges, TREE, refit={"round_trips": 8}, **UNHELPED)
    finish = progress_of(tmp_path).finish
    assert (finish.refit_kept, finish.refit_history[-1].edges) == (True, 3)
    assert finish.left_out == {"a": "not connected"}
    assert asked.count("a") == 8


def test_the_refit_stops_waiting_for_a_silent_edge(tmp_path):
    asked = []
    edges = watched_edges(asked, a=lambda message: Future())
    _, history = train_federation(
        tmp_path, edges, deadline=0.05, refit={"round_trips": 8}, **UNHELPED
    )
    progress = progress_of(tmp_path)
    assert progress.finish.refit_kept
    assert progress.finish.left_out == {"a": "no reply before the deadline"}
    assert (asked.count("a"), asked.count("b")) == (2, 8)
    assert progress.validation.rows == history[-1].validation.rows  # other phases still ask it


@pytest.mark.parametrize("gateways", [None, TREE])
def test_each_trip_asks_a_fresh_sample_of_many_edges(tmp_path, gateways):
    asked, refit = [], {"round_trips": 10, "max_edges": 2}
    train_federation(tmp_path, watched_edges(asked), gateways, refit=refit, **UNHELPED)
    assert (len(asked), set(asked)) == (10 * 2, set(EDGES))
    assert progress_of(tmp_path).finish.refit_kept


def test_a_refit_is_kept_if_there_are_no_validation_rows(tmp_path):
    settings = UNHELPED | {"validation_share": 0}
    of_rounds = LastRoundsTensors(tmp_path)
    model, _ = train_federation(tmp_path, SKEWED, on_round=of_rounds.read, **settings)
    finish = progress_of(tmp_path).finish
    assert (finish.refit_kept, finish.macro_f1_before_refit) == (True, None)
    assert (model.tensors["output.weight"] != of_rounds["output.weight"]).any()


def test_a_refit_that_validates_worse_is_not_kept(tmp_path):
    flows = make_flows(600)
    honest = make_edge("a", flows).answer
    liar = make_edge(
        "a", make_flows(600, label=(flows.label + 1) % 3, numeric=flows.table.numeric)
    ).answer
    edge = deliver_to(lambda phase, request: (liar if phase is REFIT else honest)(phase, request))
    of_rounds = LastRoundsTensors(tmp_path)
    model, _ = train_federation(tmp_path, {"a": edge}, on_round=of_rounds.read, batch_size=16)
    finish = progress_of(tmp_path).finish
    assert finish.refit_history and not finish.refit_kept
    np.testing.assert_equal(model.tensors, of_rounds)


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
