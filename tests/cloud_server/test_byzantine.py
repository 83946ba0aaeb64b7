"""One of six real edges lies in one phase, through two tiers. The model must be about the same."""

from dataclasses import replace

import numpy as np
import pytest

from cloud_server.checkpoint import Checkpoint
from cloud_server.cloud import CHECKPOINT_FILE
from cloud_server.stages import flagged_nodes
from shared_models.families.neural.refit import REFIT
from shared_models.families.registry import Families
from shared_models.federation.messages import RoundStats
from shared_models.federation.phases.bins import BINS
from shared_models.federation.phases.novelty import NOVELTY
from shared_models.federation.phases.profile import PROFILE
from shared_models.federation.phases.survey import SURVEY
from shared_models.federation.phases.threshold import THRESHOLD
from shared_models.federation.phases.train import TRAIN
from shared_models.federation.phases.validate import VALIDATE
from simulations.evaluation import evaluate_model
from tests.support import deliver_to, make_edge, make_flows, train_federation

EDGES = {f"e{n}": make_flows(900, seed=n) for n in range(6)}
GATEWAYS = {"north": ["e0", "e1", "e2"], "south": ["e3", "e4", "e5"]}
SETTINGS = {"model": "ann", "rounds": 3, "validation_share": 0.3, "refit": {"round_trips": 15}}
TEST = make_flows(2000, seed=99)
MANY = 10**6


@pytest.fixture(autouse=True, scope="module")
def without_the_export():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "shared_models.families.neural.family.export_onnx", lambda network, spec: None
        )
        yield


@pytest.fixture(scope="module")
def honest(tmp_path_factory, without_the_export):
    model, scores, named = run(tmp_path_factory.mktemp("honest"))
    assert not named
    return model, scores


def run(folder, lying_in=None, lie=None, **settings):
    edge = make_edge("e0", EDGES["e0"])

    def answer(phase, request):
        reply = edge.answer(phase, request)
        return lie(reply) if phase is lying_in else reply

    edges = EDGES | {"e0": deliver_to(answer)}
    model, history = train_federation(folder, edges, GATEWAYS, **SETTINGS | settings)
    stages = Checkpoint.load(folder / CHECKPOINT_FILE).progress.stages(history)
    named = flagged_nodes(stages) | {n: why for s in stages for n, why in s.left_out.items()}
    return model, evaluate_model(model, TEST, Families()).scores, named


def in_survey(**fields):
    def lie(reply):
        survey = reply.survey.model_copy(update={k: f(reply.survey) for k, f in fields.items()})
        return replace(reply, rows=survey.rows, survey=survey)

    return SURVEY, lie


def with_arrays(**changes):
    return lambda reply: replace(
        reply, arrays={n: changes.get(n, np.asarray)(a) for n, a in reply.arrays.items()}
    )


def all_in(name, *cells, rows=MANY):
    def lie(reply):
        counts = np.zeros_like(reply.arrays[name])
        for cell in cells:
            counts[cell] = rows
        return replace(reply, rows=rows, arrays={name: counts})

    return lie


INVENTED = {f"class-{n}": 1 for n in range(600)}
WRECKING = {
    "far values": in_survey(numeric=lambda s: {n: {8000: s.rows} for n in s.numeric}),
    "many rows": (
        TRAIN,
        lambda reply: replace(with_arrays(parameters=np.zeros_like)(reply), rows=10**10),
    ),
    "benign flows score highest": (THRESHOLD, all_in("histogram", (0, 0, 64), (0, 1, 64))),
    "attacks score lowest": (THRESHOLD, all_in("histogram", (2, 0, 1), (2, 2, 1))),
}
OTHERS = {
    "attacks are benign": in_survey(edges_calling_benign=lambda s: s.edges_holding),
    "benign is an attack": in_survey(edges_calling_benign=lambda s: {}),
    "a category is a number": in_survey(
        numeric=lambda s: s.numeric | {"proto": {0: s.rows}},
        edges_with_numbers=lambda s: s.edges_with,
    ),
    "many features": in_survey(
        edges_with=lambda s: s.edges_with | INVENTED, edges_of_width=lambda s: {608: 1}
    ),
    "many edges": in_survey(edges=lambda s: MANY),
    "a flood of categories": in_survey(
        categorical=lambda s: {name: dict.fromkeys(range(600), 1) for name in s.categorical}
    ),
    "a count that overflows": (
        TRAIN,
        lambda reply: replace(reply, stats=RoundStats(edges=1, rows_trained=1 << 53)),
    ),
    "a huge gradient": (REFIT, with_arrays(gradient=lambda a: MANY * a)),
    "flipped gradients": (REFIT, with_arrays(gradient=lambda a: -50 * a)),
    "an attack of its own": (
        REFIT,
        with_arrays(gradient=lambda a: -50 * a, **{"lone-attack-weight": lambda a: a + MANY}),
    ),
    "all values are the lowest": (
        BINS,
        with_arrays(counts=lambda a: np.eye(1, a.shape[1], dtype=np.int64) * a.sum(1)[:, None]),
    ),
}


@pytest.mark.parametrize("lie", WRECKING | OTHERS)
def test_by_default_no_lie_of_one_edge_wrecks_the_model(tmp_path, honest, lie):
    model, scores, named = run(tmp_path, *(WRECKING | OTHERS)[lie])
    assert scores.accuracy > honest[1].accuracy - (0.05 if lie == "far values" else 0.01)
    assert model.spec.classes.benign.tolist() == [True, False, False]
    assert max(len(feature.keys) for feature in model.spec.encoder.categorical) < 100
    assert not named.keys() & (EDGES.keys() - {"e0"})


@pytest.mark.parametrize("lie", WRECKING)
def test_the_plain_mean_falls_for_them(tmp_path, lie):
    assert run(tmp_path, *WRECKING[lie], aggregator="mean")[1].accuracy < 0.85


def test_invented_classes_are_bounded_and_a_list_of_classes_shuts_them_out(tmp_path, honest):
    lie = in_survey(class_rows=lambda s: INVENTED, holdings=lambda s: {"e0": INVENTED})
    model, scores, named = run(tmp_path / "a", *lie)
    assert len(model.spec.classes) == 43
    assert scores.accuracy > honest[1].accuracy - 0.03
    assert "classes" in named["e0"]
    model, _, _ = run(tmp_path / "b", *lie, classes=["benign", "flood", "scan"])
    assert len(model.spec.classes) == 3


def test_false_validation_counts_cannot_have_a_refit_refused(tmp_path):
    skewed = {"alert": {"threshold": False}, "rounds": 1, "train": {"learning_rate": 1e-4}}
    asked = []

    def after_the_refit(reply):
        asked.append(reply)
        return all_in("confusion", (0, 1))(reply) if len(asked) == 4 else reply

    for rule, is_kept in (("clip", True), ("mean", False)):
        asked.clear()
        run(tmp_path / rule, VALIDATE, after_the_refit, aggregator=rule, **skewed)
        assert (
            Checkpoint.load(tmp_path / rule / CHECKPOINT_FILE).progress.finish.refit_kept == is_kept
        )


def test_false_alarms_cannot_push_a_calibrated_threshold_out_of_reach(tmp_path, honest):
    lie = all_in("histogram", (0, 0, 64), (0, 1, 64), rows=100)
    _, scores, _ = run(tmp_path, THRESHOLD, lie, alert={"false_positive_rate": 0.05})
    assert scores.attack_recall > honest[1].attack_recall - 0.03


def test_no_edge_can_switch_the_novelty_score_off_or_make_all_flows_novel(tmp_path, honest):
    model, _, named = run(
        tmp_path / "off",
        NOVELTY,
        lambda reply: replace(with_arrays(votes=lambda a: MANY * a)(reply), rows=MANY),
    )
    assert model.novelty_threshold < 2 * honest[0].novelty_threshold
    assert "vote" in named["e0"]
    for factor in (-5, MANY):
        _, scores, named = run(
            tmp_path / str(factor), PROFILE, with_arrays(moments=lambda a, f=factor: f * a)
        )
        assert scores.with_novelty.false_positive_rate < 0.1
        assert "moments" in named["e0"]


def test_an_edge_that_alone_sees_an_attack_still_teaches_it(tmp_path):
    common = np.tile([0, 0, 1], 300)
    edges = {name: make_flows(900, seed=n, label=common) for n, name in enumerate(EDGES)}
    model, _ = train_federation(
        tmp_path, edges | {"e0": EDGES["e0"]}, GATEWAYS, model="ann", refit={"round_trips": 40}
    )
    assert evaluate_model(model, TEST, Families()).scores.per_class["scan"].f1 > 0.8
