import numpy as np
import pytest

from shared_models.deployment.model_store import ModelStore
from shared_models.model.folder import Model, ModelFiles
from shared_models.util.errors import InputError
from tests.support import make_flows, make_spec


def test_the_store_keeps_the_model_before_and_repairs_a_damaged_one(tmp_path):
    spec, store = make_spec(make_flows(100)), ModelStore(tmp_path / "state")
    models = []
    for value in range(3):
        Model(spec, {"w": np.full(2, value)}).save(tmp_path / str(value))
        models.append(ModelFiles.read(tmp_path / str(value)))
        store.install(models[-1])
    store.install(models[-1])
    assert Model.load(tmp_path).tensors["w"].tolist() == [2, 2]
    assert ModelFiles.read(tmp_path / "state" / "previous-model") == models[1]
    assert len(list((tmp_path / "state" / "models").iterdir())) == 2

    (tmp_path / "state" / "model" / "weights.safetensors").write_bytes(b"worn-out card")
    assert (store.current(), store.newest_intact()) == (None, models[1])
    store.install(models[-1])
    assert store.current() == store.newest_intact() == models[-1]


def test_a_rollback_lasts_until_a_newer_model_comes_and_can_be_undone(tmp_path):
    spec, store = make_spec(make_flows(100)), ModelStore(tmp_path / "state")
    for value in range(3):
        Model(spec, {"w": np.full(2, value)}).save(tmp_path / str(value))
    first, second, third = (ModelFiles.read(tmp_path / str(value)) for value in range(3))
    store.install(first)
    with pytest.raises(InputError, match="no previous model"):
        store.roll_back()
    store.install(second)
    assert store.roll_back() == first.version
    store.install(second)
    assert store.current() == first
    assert (store.roll_back(), store.declined_version()) == (second.version, None)
    store.roll_back()
    store.install(third)
    assert (store.current_version(), store.declined_version()) == (third.version, None)
    assert store.roll_back() == first.version
