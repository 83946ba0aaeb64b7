import itertools

import numpy as np
import pytest
import torch

from shared_models.flows.table import UNLABELLED, Schema
from shared_models.model.predictions import Predictions
from shared_models.networks.building import build_network
from shared_models.networks.scoring import score_flows
from shared_models.networks.training import train_locally
from shared_models.networks.weights import read_weights, write_weights
from shared_models.util.errors import InputError
from tests.support import make_flows, make_spec

IMBALANCE = ("logit-adjustment", "class-weights", "smote", "none")
SHORT_WINDOWS = {"mode": "flows", "flows": 10, "stride": 5}
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def trained(flows, spec, *, factory=None, device="cpu"):
    network = build_network(spec, factory).to(device)
    before = read_weights(network)["parameters"]
    training = train_locally(network, spec, flows, progress=0, seed=0)
    after = read_weights(network)["parameters"]
    assert np.isfinite(after).all()
    assert np.isfinite(training.loss)
    assert (after != before).any()
    return network


def attack_scores(network, spec, flows):
    logits = score_flows(network, spec, flows)
    return Predictions.at(logits, spec.classes.benign, None).attack_score


def accuracy(network, spec, flows):
    return np.mean(score_flows(network, spec, flows).argmax(axis=1) == flows.label)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("mode", ["single", "flows", "seconds"])
@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("model", ["stwga", "ogg"])
def test_each_model_learns_in_each_preset_and_window_mode(model, preset, mode, device):
    flows = make_flows(800, ordered=True)
    spec = make_spec(
        flows,
        model=model,
        preset=preset,
        local_epochs=4,
        batch_size=64,
        window=SHORT_WINDOWS | {"mode": mode},
        train={"learning_rate": 3e-3},
        ogg={"pretrain_share": 0},
    )
    network = trained(flows, spec, device=device)
    assert accuracy(network, spec, make_flows(500, seed=1, ordered=True)) > 0.75  # 0.6 blind


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("switches", list(itertools.product([True, False], repeat=3)))
def test_each_module_of_stwga_can_be_switched_off(switches, preset):
    flows = make_flows(60)
    modules = dict(zip(("cnn", "attention", "lstm"), switches, strict=True))
    network = trained(flows, make_spec(flows, preset=preset, stwga=modules))
    present = {name.split(".")[0] for name in network.state_dict()}
    assert {name: name in present for name in modules} == modules


@pytest.mark.parametrize(
    "switch",
    [{"transform": False}, {"neighbours": 5}, {"metric": "cosine"}, {"metric": "mahalanobis"}],
)
def test_each_switch_of_ogg_trains_and_changes_the_answers(switch):
    flows = make_flows(60, ordered=True)

    def scores(ogg):
        spec = make_spec(flows, model="ogg", window=SHORT_WINDOWS, ogg=ogg)
        return attack_scores(trained(flows, spec), spec, flows)

    assert not np.allclose(scores(switch), scores({}))


def test_the_paper_preset_of_ogg_trains_its_transform_first_and_then_freezes_it():
    flows = make_flows(100, ordered=True)
    spec = make_spec(flows, model="ogg", preset="paper")
    network = build_network(spec)

    def parts_moved(pretraining):
        network.pretraining = pretraining
        before = {name: tensor.clone() for name, tensor in network.state_dict().items()}
        train_locally(network, spec, flows, progress=0, seed=0)
        after = network.state_dict()
        return {name.split(".")[0] for name in after if not torch.equal(before[name], after[name])}

    assert parts_moved(True) == {"inputs", "transform", "transform_output"}
    assert parts_moved(False) == {"gcn", "gru", "output"}


@pytest.mark.parametrize("windowed", [False, True])
@pytest.mark.parametrize("imbalance", IMBALANCE)
@pytest.mark.parametrize(
    "label",
    [[0] * 60 + [1] * 5 + [2], [1] * 40, [0] * 32 + [1], [2], [0, UNLABELLED] * 20 + [1]],
    ids=["a class of one row", "one class", "a batch and one row", "one row", "some unlabelled"],
)
def test_awkward_edges_train(label, imbalance, windowed):
    spec = make_spec(
        make_flows(200),
        batch_size=32,
        train={"imbalance": imbalance},
        window=SHORT_WINDOWS if windowed else {},
        stwga={"projection": (2, 4)},  # pools down to one position, the worst for batch norm
    )
    trained(make_flows(len(label), label=label, ordered=True), spec)


@pytest.mark.parametrize("imbalance", IMBALANCE[:3])
def test_each_remedy_for_imbalance_predicts_a_rare_class_more_often(imbalance):
    label = np.random.default_rng(0).permutation([0] * 1940 + [1] * 60)
    noise = make_flows(2000, seed=5).table.numeric
    flows = make_flows(2000, label=label, numeric=noise)

    def mean_score(imbalance):
        train = {"imbalance": imbalance, "balance": 1}
        spec = make_spec(flows, model="ogg", local_epochs=2, train=train)
        return attack_scores(trained(flows, spec), spec, flows).mean()

    assert mean_score(imbalance) > 3 * mean_score("none")


@pytest.mark.parametrize("model", ["stwga", "ogg"])
@pytest.mark.parametrize("kind", ["numeric", "categorical"])
def test_flows_with_one_kind_of_feature_train(model, kind):
    table = make_flows(80).table
    if kind == "numeric":
        fields = {"schema": Schema(table.schema.numeric, ()), "codes": table.codes[:, :0]}
    else:
        fields = {"schema": Schema((), table.schema.categorical), "numeric": table.numeric[:, :0]}
    flows = make_flows(80, **fields)
    trained(flows, make_spec(flows, model=model, train={"imbalance": "smote"}))


def test_fedprox_holds_an_edge_near_the_weights_it_received():
    flows = make_flows(1000)

    def drift(mu):
        spec = make_spec(flows, batch_size=32, train={"proximal_mu": mu})
        start = read_weights(build_network(spec))["parameters"]
        return np.linalg.norm(read_weights(trained(flows, spec))["parameters"] - start)

    assert drift(1.0) < drift(0.0) / 2


@pytest.mark.parametrize("model", ["stwga", "ogg"])
def test_a_windowed_model_cannot_use_the_order_of_rows_that_have_none(model):
    ordered = make_flows(300, ordered=True)
    spec = make_spec(ordered, model=model, window=SHORT_WINDOWS)
    network = trained(ordered, spec)
    table = make_flows(200, seed=1).table
    by_label = np.argsort(table.label)

    def scores(rows, *, ordered):
        flows = make_flows(
            200, ordered=ordered, numeric=table.numeric[rows], codes=table.codes[rows]
        )
        return attack_scores(network, spec, flows)

    for has_order in (False, True):
        unmoved = scores(np.arange(200), ordered=has_order)[by_label]
        assert np.allclose(scores(by_label, ordered=has_order), unmoved, atol=1e-5) != has_order


def test_weights_come_back_with_every_shape_and_dtype():
    flows = make_flows(300)
    spec = make_spec(flows, stwga={"norm": "batch"}, batch_size=128)
    source, copy = trained(flows, spec), build_network(spec)
    write_weights(copy, read_weights(source))
    torch.testing.assert_close(copy.state_dict(), source.state_dict(), rtol=0, atol=0)
    assert copy.state_dict()["cnn.3.num_batches_tracked"].item() == 3


@pytest.mark.parametrize(
    ("factory", "complaint"),
    [
        (lambda features, classes: torch.nn.Linear(features, classes + 1), "must give 3 logits"),
        (lambda features, classes: torch.nn.Linear(features + 1, classes), "does not work"),
        (lambda features, classes: "net", "not a torch.nn.Module"),
        (None, "--model mine:Net"),
    ],
)
def test_a_wrong_user_network_is_explained(factory, complaint):
    with pytest.raises(InputError, match=complaint):
        build_network(make_spec(make_flows(50), model="mine:Net"), factory)


def test_quantile_bins_fill_up_in_order_and_each_holds_its_share_of_the_rows():
    flows = make_flows(4000)
    spec = make_spec(flows, encoding={"bins": 4})
    inputs = build_network(spec).inputs
    encoded = spec.encoder.bind(flows)(np.arange(len(flows)))
    bins = inputs(*map(torch.from_numpy, encoded))[:, inputs.plain_width :].view(4000, 6, 4)
    assert (bins.diff() <= 0).all()
    np.testing.assert_allclose(
        (bins > 0).float().mean(dim=0), [[1, 0.75, 0.5, 0.25]] * 6, atol=0.03
    )
