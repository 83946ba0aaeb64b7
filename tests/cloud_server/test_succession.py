from dataclasses import replace

import numpy as np
import pytest

from cloud_server.cloud import Cloud
from cloud_server.succession import carried_on, validate_both
from shared_models.networks.building import build_network
from shared_models.networks.scoring import score_flows
from shared_models.networks.weights import write_tensors, write_weights
from shared_models.verdicts import merit
from tests.support import federation, make_blueprint, make_flows, train_federation

ALL = make_flows(1500)
NO_FLOODS = ALL.where(ALL.label != 1)


@pytest.fixture(scope="module")
def last(tmp_path_factory):
    return train_federation(tmp_path_factory.mktemp("last"), {"edge": NO_FLOODS}, rounds=3)[0]


def test_a_run_starts_from_the_last_model_with_a_new_class_in_its_place(last):
    blueprint, weights = carried_on(last, make_blueprint(ALL), None)
    assert blueprint.classes.names == ["benign", "flood", "scan"]
    old, new = build_network(last.blueprint), build_network(blueprint)
    write_tensors(old, last.tensors)
    write_weights(new, weights)
    expected = score_flows(old, last.blueprint, ALL)
    np.testing.assert_allclose(score_flows(new, blueprint, ALL)[:, [0, 2]], expected, atol=1e-5)


def test_a_class_that_no_edge_has_any_more_stays(last):
    blueprint, _ = carried_on(last, make_blueprint(ALL.where(ALL.label != 2)), None)
    assert [member.training_rows > 0 for member in blueprint.classes.members] == [True, True, False]


def test_another_network_or_far_more_rows_start_afresh(last):
    assert carried_on(last, make_blueprint(ALL, model="ogg"), None) is None
    assert carried_on(last, make_blueprint(make_flows(15_000)), None) is None


def test_both_models_are_validated_on_the_same_rows_and_classes(last, tmp_path):
    new, _ = train_federation(tmp_path, {"edge": ALL}, rounds=3)
    cloud = Cloud(new.blueprint.settings, tmp_path)
    with federation({"edge": ALL}) as grid:

        def both(first, second):
            return validate_both(first, second, lambda *asked: cloud.ask(grid, *asked).reply, None)

        before, after = both(last, new)
        assert before.rows == after.rows == 150
        assert before.per_class["flood"].recall == 0 < after.per_class["flood"].recall
        assert merit(after) > merit(before)
        upside_down = new.tensors | {"output.weight": -new.tensors["output.weight"]}
        before, after = both(new, replace(new, tensors=upside_down))
        assert merit(after) < merit(before)
