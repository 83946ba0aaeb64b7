"""A deployed cloud's run folders: damage to them, and how many stay."""

import shutil

import pytest

from cloud_server import runs
from cloud_server.history import History
from cloud_server.publish_decision import PublishDecision
from shared_models.config.settings import Settings
from shared_models.model.folder import ModelFiles
from shared_models.util.errors import InputError
from tests.support import make_flows, train_federation

EDGES, SETTINGS = {"edge": make_flows(200)}, Settings()
QUICK = {"model": "ann", "rounds": 3, "refit": {"round_trips": 0}}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    run = runs.current_run(tmp_path_factory.mktemp("runs"), SETTINGS)
    train_federation(run, EDGES, **QUICK)
    PublishDecision(published=True).save(run)
    return run


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "1")


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    ("damaged", "keeps_verdict"),
    [
        (["checkpoint.safetensors"], True),
        (["history.jsonl"], True),
        (["model/model.onnx"], True),
        (["verdict.json"], False),
        (["checkpoint.safetensors", "model/model.json"], False),
    ],
)
def test_a_damaged_run_comes_to_the_same_model(run, finished, damaged, keeps_verdict, caplog):
    for name in damaged:
        halve(run / name)
    runs.quarantine_damaged_files(run)
    assert bool(PublishDecision.load(run)) == keeps_verdict
    train_federation(run, EDGES, **QUICK)
    assert ModelFiles.read(run).version == ModelFiles.read(finished).version
    assert History(run / "history.jsonl").read()[0].round == 1
    for name in damaged:
        assert f"damaged {name.partition('/')[0]}" in caplog.text


def test_a_model_that_was_half_saved_is_no_loss(run, caplog):
    (run / "verdict.json").unlink()
    (run / "model" / "model.json").unlink()
    runs.quarantine_damaged_files(run)
    assert not caplog.text
    assert (run / "checkpoint.safetensors").exists()


def test_a_newer_verdict_is_not_taken_for_damage(run):
    (run / "verdict.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="newer fedids"):
        runs.quarantine_damaged_files(run)


@pytest.mark.parametrize("left", [b"", b"model: stwga\n", b"\0\0\0", None])
def test_a_run_with_damaged_settings_gives_way_to_a_new_one(run, left, caplog):
    assert runs.current_run(run.parent, SETTINGS) == run
    path = run / "config.yaml"
    path.unlink() if left is None else path.write_bytes(left)
    assert runs.current_run(run.parent, SETTINGS).name == "2"
    assert "damaged config.yaml" in caplog.text


def test_the_model_in_use_stands_in_for_a_damaged_start(run, caplog):
    model = ModelFiles.read(run)
    second = runs.current_run(run.parent, SETTINGS, new=True, start_from=model)
    halve(second / "started-from" / "weights.safetensors")
    assert runs.starting_model(second, model).spec == model.card.spec
    assert "damaged started-from" in caplog.text


def test_old_and_failed_runs_go_but_not_those_in_use_or_of_the_first_release(run, finished):
    (shutil.copytree(finished, run.with_name("2")) / "temporary").unlink()
    halve(run.with_name("2") / "model" / "model.json")
    for number in range(3, 21):
        latest = runs.current_run(run.parent, SETTINGS, new=True)
        PublishDecision(published=False, failed=number > 15).save(latest)
        runs.delete_old_runs(run.parent, [ModelFiles.read(run).version])
    assert sorted(int(path.name) for path in run.parent.iterdir()) == [1, 2, *range(7, 16), 20]
