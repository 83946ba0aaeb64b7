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
