"""What an edge with `fewest_rows` keeps to itself, whatever its parent asks."""

import numpy as np
import pytest

from edge_client.file_edge import FileEdge
from shared_models.config.settings import Settings
from shared_models.deployment.node_config import EdgeOptions
from shared_models.families.neural.refit import REFIT, REFITTED, GradientLimits
from shared_models.families.plugins import Plugins
from shared_models.families.registry import Families
from shared_models.federation.messages import Request
from shared_models.federation.phases.bins import BINS
from shared_models.federation.phases.check import CHECK, check_arrays
from shared_models.federation.phases.novelty import NOVELTY
from shared_models.federation.phases.profile import PROFILE
from shared_models.federation.phases.survey import SURVEY
from shared_models.federation.phases.threshold import THRESHOLD
from shared_models.federation.phases.train import TRAIN
from shared_models.federation.phases.validate import VALIDATE
from shared_models.flows.survey import category_key
from shared_models.model.novelty import draw_basis, fit_whitening, moments
from shared_models.networks.building import build_network
from shared_models.networks.weights import read_weights
from simulations.evaluation import evaluate_model
from tests.support import (
    READ_CSV,
    deliver_to,
    make_edge,
    make_flows,
    make_spec,
    train_federation,
    write_csv,
)

FLOOR = 100
COMMON = [0] * 400 + [1] * 150


def spec_for(*, permitted=None, **settings):
    """From other flows, as a parent is free to send."""
    spec = make_spec(
        make_flows(600, seed=7, services=3), model="ann", survey_min_rows=1, **settings
    )
    classes = spec.classes.model_copy(update={"permitted": permitted})
    return spec.model_copy(update={"classes": classes})


def replies(flows, spec, fewest_rows=FLOOR):
    weights, basis = read_weights(build_network(spec)), draw_basis(spec)
    columns = np.arange(len(spec.encoder.numeric))
    cuts = np.tile(np.linspace(-8, 8, 200, dtype=np.float32), (len(columns), 1))
    sample = spec.encoder.bind(make_flows(50))(np.arange(50))
    asked = {
        SURVEY: {},
        BINS: {"columns": columns, "cuts": cuts},
        TRAIN: weights,
        VALIDATE: weights,
        THRESHOLD: weights,
        CHECK: weights | check_arrays(spec.classes, None),
        REFIT: weights | {REFITTED: weights["parameters"], "limits": np.array(GradientLimits())},
        PROFILE: basis,
        NOVELTY: basis | {"whitening": fit_whitening(moments(basis, sample))},
    }
    edge = make_edge("edge", flows, fewest_rows=fewest_rows)
    return {phase: edge.answer(phase, Request(spec, arrays, 1)) for phase, arrays in asked.items()}


def assert_same(some, others):
    for phase, reply in some.items():
        assert (reply.rows, reply.header()) == (others[phase].rows, others[phase].header()), phase
        np.testing.assert_equal(reply.arrays, others[phase].arrays, phase.message_type)


def test_these_tests_ask_for_every_phase():
    assert set(replies(make_flows(550, label=COMMON), spec_for())) == set(Families().phases)


@pytest.mark.parametrize("permitted", [("scan",), None])
def test_no_reply_depends_on_a_class_of_too_few_rows(permitted):
    flows, altered = (make_flows(551, label=[*COMMON, 2], services=3) for _ in range(2))
    altered.table.numeric[-1] = 12345
    spec = spec_for(permitted=permitted)
    answers = replies(flows, spec)
    assert_same(answers, replies(altered, spec))
    assert "scan" not in answers[SURVEY].survey.model_dump_json()
    assert (answers[REFIT].rows == answers[TRAIN].rows == 0) == bool(permitted)


@pytest.mark.parametrize(
    "settings",
    [
        {"validation_share": 0.004},
        {"validation_share": 0.996},
        {"validation_share": 0.996, "split": "time", "window": {"mode": "flows"}},
        {"validation_share": 0.003, "split": "time"},
    ],
)
def test_no_split_gives_a_reply_or_a_class_in_it_fewer_rows(settings):
    flows = make_flows(550, label=COMMON, services=3, ordered=True)
    answers = replies(flows, spec_for(**settings))
    by_class = [
        list(answers[SURVEY].survey.class_rows.values()),
        answers[VALIDATE].arrays["confusion"].sum(axis=1),
        answers[THRESHOLD].arrays["histogram"].sum(axis=(1, 2)) // 2,
        answers[CHECK].arrays["counts"].sum(axis=1),
        answers[PROFILE].arrays["counts"][:, 0].sum(axis=1),
    ]
    for rows in by_class:
        assert min(filter(None, rows)) >= FLOOR
    alone = replies(flows, spec_for(permitted=("benign",), **settings))
    assert min(alone[phase].rows for phase in (BINS, TRAIN, REFIT, VALIDATE)) >= FLOOR


def test_a_training_step_has_no_fewer_rows_either():
    flows = make_flows(550, label=COMMON, services=3)
    single, large = (replies(flows, spec_for(batch_size=n))[TRAIN] for n in (1, 2 * FLOOR - 1))
    np.testing.assert_equal(single.arrays, large.arrays)


def test_a_gradient_has_no_fewer_rows_of_any_class():
    flows = make_flows(550, label=COMMON, services=3)
    assert replies(flows, spec_for(refit={"batch_size": 1}))[REFIT].stats.rows_trained >= 2 * FLOOR


def test_a_rare_category_value_is_in_no_reply_even_if_the_parent_guesses_it():
    def having(value, rows):
        flows = make_flows(
            550,
            label=COMMON,
            services=2,
            categories=(("tcp", "udp"), ("service0", "service1", value)),
        )
        flows.table.codes[:rows, 1] = 2
        return flows

    spec = spec_for()
    assert category_key("service2") in spec.encoder.categorical[1].keys
    answers = replies(having("service2", FLOOR - 1), spec)
    assert_same(answers, replies(having("another", FLOOR - 1), spec))
    assert len(answers[SURVEY].survey.categorical["service"]) == 2
    survey = replies(having("service2", FLOOR), spec)[SURVEY].survey
    assert category_key("service2") in survey.categorical["service"]


def test_a_small_edge_validates_and_teaches_an_attack_of_a_few_dozen_flows(tmp_path):
    # Each service is too rare to leave an edge, so the feature has no known value.
    flows = {
        "usual": make_flows(600, label=[0] * 600, services=600),
        "small": make_flows(96, seed=1, label=[0] * 60 + [1] * 36, services=600),
    }
    edges = {n: deliver_to(make_edge(n, own, fewest_rows=10).answer) for n, own in flows.items()}
    model, history = train_federation(
        tmp_path, edges, model="ann", rounds=4, local_epochs=3, refit={"round_trips": 20}
    )
    assert history[-1].validation.rows == 60 + 10 + 10
    assert model.spec.encoder.categorical[1].keys == ()
    test = make_flows(600, seed=9, label=[0, 1] * 300)
    assert evaluate_model(model, test, Families()).scores.per_class["flood"].f1 > 0.8


def test_an_edge_says_that_it_withholds_a_class_and_names_it_only_in_its_log(tmp_path, caplog):
    data = write_csv(tmp_path / "flows.csv", 103, label=[0] * 100 + [2] * 3)
    edge = FileEdge("edge", EdgeOptions(data=str(data), device="cpu", **READ_CSV), Plugins())
    assert "fewest_rows" in edge.problem
    assert "scan" not in edge.problem
    assert "scan" in caplog.text
    assert list(edge.answer(SURVEY, Request(Settings())).survey.class_rows) == ["benign"]
