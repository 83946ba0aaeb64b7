"""The publish check: through real edges, and its statistics on chosen counts."""

from dataclasses import replace

import numpy as np
import pytest

from cloud_server import regressions
from cloud_server.checkpoint import Checkpoint
from cloud_server.cloud import CHECKPOINT_FILE, Cloud
from cloud_server.publish_check import ModelInUse, PublishCheck
from cloud_server.publish_decision import KnownAttack
from shared_models.config.settings import Settings
from shared_models.families.registry import Families
from shared_models.federation.absence import not_connected_reply
from shared_models.federation.flower import new_context
from shared_models.model.folder import Model
from shared_models.util.errors import InputError, RunError
from tests.support import at_once, federation, make_flows, make_spec

CLASSES = make_spec(make_flows(200)).classes
EDGES = {
    "a": make_flows(900, seed=1, label=[0, 0, 1] * 300),
    "b": make_flows(900, seed=2, label=[0, 0, 1] * 300),
    "scanned": make_flows(900, seed=3, label=[0] * 840 + [2] * 60),
}
SITE = {"site": list(EDGES)}
QUICK = {"model": "ann", "rounds": 3, "local_epochs": 3, "alert": {"novelty": False}}
QUICK |= {"refit": {"scope": "output"}}


def away(message):
    return at_once(not_connected_reply(message))


def train(folder, edges, start=None, **settings):
    cloud = Cloud(Settings(**QUICK | settings), folder, start_from=start)
    with federation(edges, SITE, folder) as grid:
        cloud.server_app()(grid, new_context())
    return Checkpoint.load(folder / CHECKPOINT_FILE).progress, Model.load(folder)


def judge(run, in_use, edges=EDGES, *, first_edges=None, folder):
    progress, model = run
    cloud, turns = Cloud(progress.spec.settings, folder), [edges, first_edges or edges]

    def ask(phase, request):
        with federation(turns.pop(), SITE) as grid:
            return cloud.run_round(grid, phase, request).reply

    return PublishCheck(progress, in_use, ask, Families(), lambda: SITE).decide(model)


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    return train(tmp_path_factory.mktemp("good"), EDGES)


@pytest.fixture(scope="module")
def in_use(good, tmp_path_factory):
    return ModelInUse(
        good[1], judge(good, ModelInUse(), folder=tmp_path_factory.mktemp("first")).attacks
    )


def deaf_to_scans(run):
    progress, model = run
    bias = next(name for name, tensor in model.tensors.items() if tensor.shape == (3,))
    tensors = model.tensors | {bias: model.tensors[bias] - np.float32([0, 0, 100])}
    return progress, replace(model, tensors=tensors)


def test_an_attack_of_one_edge_counts_in_full_for_both_models(good, in_use, tmp_path):
    deaf = deaf_to_scans(good)
    decision = judge(deaf, in_use, folder=tmp_path)
    assert not decision.published
    assert "of 60 flows of scan, down from" in decision.status_text(tmp_path)
    for scores in (decision.current, decision.candidate):
        assert [c.support for c in scores.per_class.values()] == [204, 60, 60]
    assert judge(good, ModelInUse(deaf[1]), folder=tmp_path).status_text(tmp_path) is None

    first = judge(deaf, ModelInUse(), folder=tmp_path)
    assert first.published
    assert "has not learned scan" in first.status_text(tmp_path)
    with pytest.raises(RunError, match="same rows"):
        judge(good, in_use, first_edges=EDGES | {"b": away}, folder=tmp_path)


def test_a_run_without_an_attacks_only_edge_ends_and_is_held_back(good, in_use, tmp_path):
    assert good[1].spec.classes.members[2].vouched_rows
    without = EDGES | {"scanned": away}
    decision = judge(train(tmp_path, without, good[1]), in_use, without, folder=tmp_path)
    assert (decision.published, decision.attacks) == (False, in_use.attacks)
    assert "scan cannot be checked without the flows of scanned" in decision.status_text(tmp_path)

    # A few rows elsewhere do not stand in for that edge.
    few = without | {"b": make_flows(900, label=[0] * 897 + [2] * 3)}
    assert "scan cannot be checked" in judge(good, in_use, few, folder=tmp_path).reasons[0]


def test_a_damaged_model_or_another_task_skips_no_check(good, in_use, tmp_path):
    damaged = ModelInUse(None, in_use.attacks, is_damaged=True)
    assert judge(good, damaged, folder=tmp_path).published
    assert not judge(deaf_to_scans(good), damaged, folder=tmp_path).published
    assert not judge(good, ModelInUse(is_damaged=True), folder=tmp_path).published

    binary = train(tmp_path, EDGES | {"scanned": away}, task="binary")
    assert "flows of scan, down from" in judge(binary, in_use, folder=tmp_path).status_text(
        tmp_path
    )


def test_small_losses_do_not_add_up(good, in_use, tmp_path):
    progress, model = good
    old, recall = replace(model, threshold=0.5), in_use.attacks["scan"].recall
    assert recall > 0.7
    stricter = (progress, replace(model, threshold=0.7))
    decision = judge(stricter, ModelInUse(old, in_use.attacks), folder=tmp_path)
    assert decision.published
    assert decision.attacks["scan"].slipped > 0
    slipped = {"scan": KnownAttack(recall=recall, slipped=0.2)}
    assert not judge(stricter, ModelInUse(old, slipped), folder=tmp_path).published


def test_a_model_of_attacks_alone_is_neither_a_next_model_nor_a_first(good, tmp_path):
    edges = dict.fromkeys(EDGES, make_flows(100, label=[1, 2] * 50))
    cloud = Cloud(Settings(**QUICK), tmp_path, start_from=good[1], deployed=True)
    with federation(edges) as grid, pytest.raises(InputError, match="rule for benign flows"):
        cloud.server_app()(grid, new_context())
    with pytest.raises(InputError, match="rule for benign flows"):
        judge(train(tmp_path, edges, rounds=1), ModelInUse(), edges, folder=tmp_path)


def counts(false_alarms=0, floods=1000, scans=30, *, benign=2000, of_scans=30):
    return np.array(
        [
            [benign - false_alarms, 0, false_alarms],
            [1000 - floods, floods, 0],
            [of_scans - scans, 0, scans],
        ]
    )


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (counts(1, scans=0, of_scans=0), counts(0, 300, 0, of_scans=0), "300 of 1000"),
        (counts(), counts(floods=920, scans=27), None),
        (counts(), counts(scans=22), "22 of 30"),
        (counts(scans=3, of_scans=3), counts(scans=2, of_scans=3), None),
        (counts(scans=3, of_scans=3), counts(scans=1, of_scans=3), "1 of 3"),
        (counts(0, benign=40), counts(1, benign=40), None),
        (counts(2), counts(15), None),
        (counts(2), counts(40), "from 2 to 40 of 2000"),
        (counts(2, scans=0), counts(40), None),
        (counts(2, scans=0), counts(200), "from 2 to 200"),
        (counts(), counts()[:, [0, 2, 1]], "for another attack"),
    ],
)
def test_only_a_large_and_sure_difference_holds_a_model_back(old, new, said):
    reasons = [
        *regressions.lost_attacks(new, CLASSES, regressions.attack_recalls(old, CLASSES)),
        *regressions.more_false_alarms(old, new, CLASSES, None),
        *regressions.more_misclassified(old, new, CLASSES, ["flood", "scan"]),
    ]
    assert [said in reason for reason in reasons] == [True] if said else not reasons
