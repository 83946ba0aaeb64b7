"""A family that no tier has heard of goes from the survey to alerts."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import fedids
from cloud_server.checkpoint import Checkpoint
from cloud_server.cloud import CHECKPOINT_FILE, Cloud
from cloud_server.publish_check import ModelInUse, PublishCheck
from edge_client.edge import Edge
from gateway.gateway import Gateway
from shared_models.config.settings import Settings
from shared_models.families.plugins import FamilyEntry, Plugins
from shared_models.families.registry import Families
from shared_models.federation.apps import client_app
from shared_models.federation.flower import from_bytes, new_context, to_bytes
from shared_models.federation.grid import NodeGrid
from shared_models.federation.messages import Request
from shared_models.federation.phases.train import TRAIN
from shared_models.model.folder import Model
from shared_models.util.errors import InputError, RunError
from simulations.evaluation import evaluate_model
from tests.logistic_family import GRADIENT, LOGISTIC, MODEL
from tests.support import at_once, make_flows, make_spec, write_csv

FAMILIES = Families(Plugins(families=(LOGISTIC,)))
FLOWS = {name: make_flows(600, seed=seed) for seed, name in enumerate("abcd")}


def node(answer):
    app = client_app(answer, FAMILIES.phases, reveal_errors=True)
    return lambda message: at_once(app(from_bytes(to_bytes(message)), new_context()))


def three_tiers():
    edges = {name: node(Edge(name, flows, FAMILIES).answer) for name, flows in FLOWS.items()}
    gateways = {
        site: node(Gateway(site, NodeGrid({edge: edges[edge] for edge in site})).answer)
        for site in ("ab", "cd")
    }
    return NodeGrid(gateways, of_gateways=True)


def train(folder, *, rounds=4, compression="none", **options):
    folder.mkdir(exist_ok=True)
    settings = Settings(model=MODEL, rounds=rounds, compression=compression)
    cloud = Cloud(settings, folder, FAMILIES, **options)
    cloud.server_app()(three_tiers(), new_context())
    return cloud, Model.load(folder)


def train_and_detect(folder):
    _, model = train(folder / "run")
    test = make_flows(1000, seed=9)
    scores = evaluate_model(model, test, FAMILIES).scores
    log = write_csv(folder / "flows.csv", 1000, seed=9)
    alerts = list(fedids.detect(folder / "run", log))
    result = {"accuracy": scores.accuracy, "alerts": alerts, "has_torch": "torch" in sys.modules}
    print(json.dumps(result))


def test_it_trains_through_three_tiers_and_raises_alerts_without_torch(tmp_path):
    root = Path(__file__).parents[3]
    command = [sys.executable, "-m", "tests.shared_models.families.test_second_family", tmp_path]
    result = json.loads(subprocess.check_output(command, cwd=root, text=True))
    assert result["accuracy"] > 0.9
    assert not result["has_torch"]
    assert any("flood" in event["alert"]["signature"] for event in result["alerts"])


def test_it_resumes_compresses_retrains_and_passes_the_publish_check(tmp_path):
    def interrupt(record):
        raise KeyboardInterrupt

    _, first = train(tmp_path / "first")
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "again", compression="int8", on_round=interrupt)
    assert Checkpoint.load(tmp_path / "again" / CHECKPOINT_FILE).progress.rounds_done == 1
    _, resumed = train(tmp_path / "again", compression="int8")
    np.testing.assert_equal(resumed.tensors, first.tensors)

    cloud, retrained = train(tmp_path / "second", start_from=first)
    _, twice_as_long = train(tmp_path / "long", rounds=8)
    np.testing.assert_equal(retrained.tensors, twice_as_long.tensors)

    def send(phase, request):
        return cloud.run_round(three_tiers(), phase, request).reply

    decision = PublishCheck(cloud.progress, ModelInUse(first), send, FAMILIES).decide(retrained)
    assert decision.published
    assert decision.candidate.accuracy > 0.9


def test_an_edge_refuses_a_phase_that_the_models_family_lacks():
    request = Request(make_spec(FLOWS["a"], model=MODEL), cloud_round=1)
    with pytest.raises(RunError, match=r"has no phase train\.default"):
        Edge("a", FLOWS["a"], FAMILIES).answer(TRAIN, request)


def test_two_phases_with_one_message_type_are_refused():
    clashing = replace(GRADIENT, message_type=TRAIN.message_type)
    with pytest.raises(InputError, match=r"two phases have the message type train\.default"):
        Families(Plugins(families=(FamilyEntry([MODEL], [clashing], LOGISTIC.load),)))


if __name__ == "__main__":
    train_and_detect(Path(sys.argv[1]))
