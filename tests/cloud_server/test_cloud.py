import json

import numpy as np
import pytest

from cloud_server.cloud import CHECKPOINT_FILE, HISTORY_FILE
from shared_models.flows.table import Schema
from shared_models.model.folder import Model
from shared_models.networks.building import build_network
from shared_models.networks.weights import read_tensors
from shared_models.util.errors import InputError
from tests.support import make_flows, train_federation

EDGES = {"a": make_flows(300, seed=1), "b": make_flows(500, seed=2)}


def test_three_tiers_equal_flat_fedavg_with_gateways_of_100_and_9900_rows(tmp_path):
    edges = {f"edge-{rows}": make_flows(rows, seed=rows) for rows in (30, 70, 2900, 7000)}
    gateways = {"small": ["edge-30", "edge-70"], "large": ["edge-2900", "edge-7000"]}
    settings = {
        "rounds": 1,
        "validation_share": 0,
        "aggregator": "mean",
        "refit": {"round_trips": 0},
    }
    flat, _ = train_federation(tmp_path / "flat", edges, **settings)
    tiered, history = train_federation(tmp_path / "tiered", edges, gateways, **settings)
    initial = read_tensors(build_network(tiered.spec))
    assert tiered.tensors.keys() == initial.keys()
    for name, tensor in tiered.tensors.items():
        np.testing.assert_allclose(tensor, flat.tensors[name], rtol=1e-6, atol=1e-7)
        assert (tensor.shape, tensor.dtype) == (initial[name].shape, initial[name].dtype)
        assert (tensor != initial[name]).any()
    assert history[0].rows_trained == 10_000
    assert history[0].bytes_to_gateways == pytest.approx(2 * history[0].bytes_to_cloud, rel=0.01)


@pytest.mark.parametrize("strategy", ["fedavg", "fedprox", "fedavgm", "fedadam"])
def test_each_strategy_learns_and_resumes_to_the_same_weights(tmp_path, strategy):
    settings = {"strategy": strategy, "rounds": 4, "batch_size": 32}
    whole, history = train_federation(tmp_path / "whole", EDGES, **settings)
    assert history[-1].validation.accuracy > 0.8

    def stop_after_two(record):
        if record.round == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_federation(tmp_path / "cut", EDGES, on_round=stop_after_two, **settings)
    with (tmp_path / "cut" / HISTORY_FILE).open("a") as file:
        file.write('{"round": 3, "seco')  # as if killed between the line and the checkpoint
    resumed, resumed_history = train_federation(tmp_path / "cut", EDGES, **settings)
    np.testing.assert_equal(resumed.tensors, whole.tensors)
    assert [record.loss for record in resumed_history] == [record.loss for record in history]


def test_an_edge_with_no_rows_has_no_say(tmp_path):
    alone, _ = train_federation(tmp_path / "a", EDGES)
    joined, history = train_federation(tmp_path / "b", EDGES | {"empty": make_flows(0)})
    np.testing.assert_equal(joined.tensors, alone.tensors)
    assert not history[-1].left_out


def test_damaged_and_newer_files_are_refused_by_name(tmp_path):
    train_federation(tmp_path, EDGES, rounds=1)
    weights, card = tmp_path / "model/weights.safetensors", tmp_path / "model/model.json"
    weights.write_bytes(weights.read_bytes()[:-4] + b"oops")
    with pytest.raises(InputError, match=r"weights\.safetensors is damaged"):
        Model.load(tmp_path)
    card.write_text(json.dumps(json.loads(card.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="newer fedids"):
        Model.load(tmp_path)
    (tmp_path / CHECKPOINT_FILE).write_bytes(b"half a checkpoint")
    with pytest.raises(InputError, match=r"checkpoint\.safetensors is damaged.*delete it"):
        train_federation(tmp_path, EDGES)


def of_another_sensor(**fields):
    schema = Schema(("size_a", *"vwxyz"), ("proto", "app"))
    return make_flows(300, schema=schema, classes=("ok", "mirai", "c&c"), **fields)


def test_edges_with_little_in_common_are_refused(tmp_path):
    with pytest.raises(InputError, match="most share only 2; train with `features: portable`"):
        train_federation(tmp_path, {"a": EDGES["a"], "b": of_another_sensor()})


@pytest.mark.parametrize("label", [None, [-1] * 300])
def test_an_edge_with_other_features_or_no_labels_shapes_nothing(tmp_path, label):
    alone, _ = train_federation(tmp_path / "a", EDGES)
    joined, history = train_federation(
        tmp_path / "b", EDGES | {"c": of_another_sensor(label=label)}
    )
    assert joined.spec == alone.spec
    np.testing.assert_equal(joined.tensors, alone.tensors)
    assert "lack features of the model" in history[0].left_out["c"]
