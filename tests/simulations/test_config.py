import pytest

from shared_models.config.files import parse_assignments, read_yaml
from shared_models.util.errors import InputError
from simulations.config import merge_config

PATHS = {"data": "flows.csv", "out": "run"}


def test_given_values_win_over_the_file_and_the_file_over_the_preset():
    from_file = PATHS | {"preset": "paper", "rounds": 3, "train": {"weight_decay": 0.5}}
    config = merge_config(from_file, parse_assignments(["rounds=4", "train.learning-rate=1e-2"]))
    assert (config.rounds, config.train.learning_rate, config.train.weight_decay) == (4, 0.01, 0.5)
    assert config.encoding.scaling == "min-max"


def test_a_runs_full_config_repeats_it_and_still_takes_another_preset():
    config = merge_config({}, PATHS | {"rounds": 7, "ogg": {"neighbours": 3}})
    stored = config.model_dump(mode="json")
    assert merge_config(stored, {}) == config
    paper = merge_config(stored, {"preset": "paper", "model": "ogg"})
    assert (paper.encoding.scaling, paper.rounds, paper.ogg.neighbours) == ("z-score", 7, 3)


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"round": 3}, "unknown setting 'round'; did you mean 'rounds'"),
        ({"metric": "cosine"}, "did you mean 'ogg.metric'"),
        ({"edges": 0}, "edges is 0, but should be greater than or equal to 1 or be 'auto'"),
        ({"alpha": float("nan")}, "alpha is nan"),
        ({"model": "resnet"}, "model: 'resnet' is not stwga"),
        ({"edges": 2, "gateways": 3}, "3 gateways need as many edges"),
        ({"window": {"stride": 500}}, "window: a stride longer"),
        ({"train": 5}, "train is 5"),
    ],
)
def test_a_wrong_setting_is_named(given, complaint):
    with pytest.raises(InputError, match=complaint):
        merge_config(PATHS, given)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("rounds: [1", "not valid YAML: line 1"),
        ("rounds: 1\nrounds: 2", "line 2 repeats 'rounds'"),
        ("a: &a [1]\nb: *a", "aliases"),
        ("a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("a: " + "[" * 3000, "nested too deeply"),
        ("a,b\n1,2", "key: value"),
        ("#" * 2_000_000, "over 1 MB"),
    ],
    ids=range(7),
)
def test_a_wrong_file_is_explained(tmp_path, text, complaint):
    (tmp_path / "run.yaml").write_text(text)
    with pytest.raises(InputError, match=complaint):
        read_yaml(tmp_path / "run.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "run.yaml").write_bytes("rounds: 3\r\nseed: 1\r\n".encode(encoding))
    assert read_yaml(tmp_path / "run.yaml") == {"rounds": 3, "seed": 1}


def recipe_of(config):
    """The settings whose defaults depend on the refit's scope."""
    return {
        "rounds": config.rounds,
        "batch_size": config.batch_size,
        "norm": config.stwga.norm,
        "bins": config.encoding.bins,
        **config.refit.model_dump(include={"scope", "round_trips", "balance"}),
    }


OUTPUT_RECIPE = {"rounds": 10, "batch_size": 128, "norm": "batch", "bins": 0}
OUTPUT_RECIPE |= {"scope": "output", "round_trips": 16, "balance": 0.5}


@pytest.mark.parametrize("given", [{}, {"model": "ogg"}, {"strategy": "fedprox"}])
def test_a_releases_config_keeps_its_recipe(given):
    released = {"preset": "default", "model": "stwga", "rounds": 10, "batch_size": 128}
    released |= {"encoding": {"bins": 0}, "stwga": {"heads": 2}}
    released |= {"refit": {"round_trips": 16, "balance": 0.5, "penalty": 0.1}}
    assert recipe_of(merge_config(PATHS | released, given)) == OUTPUT_RECIPE


def test_the_paper_preset_has_no_refit_bins_or_layer_norm():
    paper = merge_config(PATHS, {"preset": "paper"})
    assert recipe_of(paper) == OUTPUT_RECIPE | {"rounds": 20, "round_trips": 0}
    stored = merge_config({}, PATHS).model_dump(mode="json")
    assert merge_config(stored, {"preset": "paper"}) == paper


@pytest.mark.parametrize(("old", "new"), [("network", "output"), ("output", "network")])
def test_another_scope_on_a_runs_config_brings_its_own_defaults(old, new):
    own = PATHS | {"seed": 3, "encoding": {"clip": 5}}
    stored = merge_config(own, {"refit": {"scope": old}}).model_dump(mode="json")
    switched = merge_config(stored, parse_assignments([f"refit.scope={new}"]))
    assert switched == merge_config(own, {"refit": {"scope": new}})
    assert (recipe_of(switched) == OUTPUT_RECIPE) == (new == "output")


def test_without_a_refit_the_rounds_do_the_training():
    config = merge_config(PATHS, {"refit": {"round_trips": 0}})
    assert recipe_of(config) == OUTPUT_RECIPE | {"round_trips": 0}
