"""What one edge may and may not teach the others, under the default defence.

The classes overlap: at 1% false positives, no model could find more than 89% of an attack.
"""

import numpy as np
import pytest

from cloud_server.checkpoint import Checkpoint
from cloud_server.cloud import CHECKPOINT_FILE, Cloud
from cloud_server.stages import flagged_nodes
from shared_models.config.settings import Settings
from shared_models.families.registry import Families
from shared_models.federation.flower import new_context
from shared_models.model.folder import Model
from simulations.evaluation import evaluate_model
from simulations.hostile import AttackPlan
from tests.support import deliver_to, federation, make_flows

BENIGN, FLOOD, SCAN = range(3)
PAIRS = {"north": ["a", "b"], "south": ["c", "d"]}
TEST = make_flows(3000, label=[BENIGN, FLOOD, SCAN] * 1000, seed=99)


def sites(**rows_by_class):
    """Each site gives its number of rows in each class."""
    return {
        name: make_flows(sum(rows), label=np.repeat(range(len(rows)), rows), seed=seed)
        for seed, (name, rows) in enumerate(rows_by_class.items())
    }


def train(folder, edges, start_from=None, model="ann"):
    folder.mkdir(exist_ok=True)
    settings = Settings(model=model, refit={"round_trips": 60}, alert={"novelty": False})
    with federation(edges, PAIRS, folder) as grid:
        Cloud(settings, folder, start_from=start_from).server_app()(grid, new_context())
    trained = Model.load(folder)
    finish = Checkpoint.load(folder / CHECKPOINT_FILE).progress.finish
    return trained, evaluate_model(trained, TEST, Families()).scores, flagged_nodes([finish])


def test_one_site_teaches_an_attack_and_then_another_when_retraining(tmp_path):
    calm = {"c": [1500], "d": [1500]}
    first, scores, flagged = train(tmp_path / "1", sites(a=[1500, 60], b=[1500], **calm), model="stwga")
    assert scores.per_class["flood"].recall > 0.65
    assert scores.false_positive_rate < 0.02
    assert not flagged

    later = sites(a=[1500, 60], b=[1500, 0, 60], **calm)
    second, scores, flagged = train(tmp_path / "2", later, start_from=first, model="stwga")
    assert second.spec.encoder == first.spec.encoder
    assert min(scores.per_class[name].recall for name in ("flood", "scan")) > 0.65
    assert scores.false_positive_rate < 0.02
    assert not flagged


def test_one_site_cannot_teach_that_the_others_attack_is_benign(tmp_path):
    edges = sites(a=[300, 1200], b=[1400, 100], c=[1400, 100], d=[1400, 100])
    edges["a"].table.label[:] = BENIGN  # four times as many floods as all the others have
    _, scores, _ = train(tmp_path, edges)
    assert scores.per_class["flood"].recall > 0.65


@pytest.mark.parametrize("attack", ["forge", "scale"])
def test_a_hostile_edge_does_not_wreck_four_edges_under_two_gateways(tmp_path, attack):
    edges = sites(a=[600, 600, 100], b=[100, 600, 100], c=[900, 20, 100], d=[900, 20, 100])
    hostile = AttackPlan(("a",), attack, 10_000).make_edge("a", edges["a"], Families())
    _, scores, flagged = train(tmp_path, edges | {"a": deliver_to(hostile.answer)})
    assert scores.accuracy > 0.75
    assert flagged.keys() & edges.keys() == {"a"}
