import json

import numpy as np
import pytest

from shared_models.config.presets import overlay
from shared_models.deployment.model_store import ModelStore
from shared_models.model.folder import Model, ModelFiles
from shared_models.util.errors import InputError
from tests.support import make_flows, make_spec

SPEC = make_spec(make_flows(100), features="portable", window={"flows": 60}, rounds=3)


def saved_with(folder, **settings):
    Model(SPEC, {"w": np.zeros(2)}).save(folder)
    card = json.loads((folder / "model.json").read_text())
    changed = overlay(card, {"blueprint": {"settings": settings}})
    (folder / "model.json").write_text(json.dumps(changed))
    return ModelFiles.read(folder)


@pytest.mark.parametrize(
    "settings",
    [
        {"later": 1, "window": {"later": {"deeper": [1]}}, "train": {"later": None}},
        {"aggregator": "later", "train": {"schedule": "later"}},
    ],
)
def test_a_model_with_settings_of_a_later_release_is_read_and_stored_whole(tmp_path, settings):
    files, store = saved_with(tmp_path / "later", **settings), ModelStore(tmp_path / "state")
    assert files.card.spec == SPEC
    store.install(files)
    assert b"later" in store.current().contents["model.json"]


def test_only_what_scoring_needs_must_be_known(tmp_path):
    assert saved_with(tmp_path, model="later").card.spec.settings.model == "later"
    with pytest.raises(InputError, match=r"settings\.window\.mode"):
        saved_with(tmp_path, window={"mode": "later"})
