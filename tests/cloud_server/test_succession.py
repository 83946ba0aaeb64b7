from dataclasses import replace

import numpy as np
import pytest

from cloud_server.succession import carried_on
from shared_models.networks.building import build_network
from shared_models.networks.scoring import score_flows
from shared_models.networks.weights import write_tensors, write_weights
from tests.support import make_blueprint, make_flows, train_federation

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


def test_weights_of_a_network_that_a_later_release_shaped_otherwise_start_afresh(last):
    wider = replace(last, tensors=last.tensors | {"later.weight": np.zeros(2)})
    assert carried_on(wider, make_blueprint(ALL), None) is None
