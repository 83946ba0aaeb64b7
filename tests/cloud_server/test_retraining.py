from dataclasses import replace

import numpy as np
import pytest

from cloud_server.retraining import warm_start
from shared_models.families.registry import Families
from shared_models.networks.building import build_network
from shared_models.networks.scoring import score_flows
from shared_models.networks.weights import write_tensors, write_weights
from tests.support import make_flows, make_spec, train_federation

ALL = make_flows(1500)
NO_FLOODS = ALL.where(ALL.label != 1)


@pytest.fixture(scope="module")
def last(tmp_path_factory):
    return train_federation(tmp_path_factory.mktemp("last"), {"edge": NO_FLOODS}, rounds=3)[0]


def test_a_run_starts_from_the_last_model_with_a_new_class_in_its_place(last):
    spec, weights = warm_start(last, make_spec(ALL), Families().of(None))
    assert spec.classes.names == ["benign", "flood", "scan"]
    old, new = build_network(last.spec), build_network(spec)
    write_tensors(old, last.tensors)
    write_weights(new, weights)
    expected = score_flows(old, last.spec, ALL)
    np.testing.assert_allclose(score_flows(new, spec, ALL)[:, [0, 2]], expected, atol=1e-5)


def test_a_class_that_no_edge_has_any_more_stays(last):
    spec, _ = warm_start(last, make_spec(ALL.where(ALL.label != 2)), Families().of(None))
    assert [member.training_rows > 0 for member in spec.classes.members] == [True, True, False]


def test_another_network_or_far_more_rows_start_afresh(last):
    assert warm_start(last, make_spec(ALL, model="ogg"), Families().of(None)) is None
    assert warm_start(last, make_spec(make_flows(15_000)), Families().of(None)) is None


def test_weights_of_a_network_that_a_later_release_shaped_otherwise_start_afresh(last):
    wider = replace(last, tensors=last.tensors | {"later.weight": np.zeros(2)})
    assert warm_start(wider, make_spec(ALL), Families().of(None)) is None
