"""Runs on the public data sets; they skip unless FEDIDS_DATA names their folder."""

import pandas as pd
import pytest

import fedids


def test_nsl_kdd_reaches_76_percent_on_its_test_file(real_data, tmp_path):
    folder = real_data / "nsl-kdd"
    run = fedids.simulate(
        data=folder / "KDDTrain+.txt.gz", test=folder / "KDDTest+.txt.gz", out=tmp_path
    )
    assert len(run.test.per_class) == 5
    assert (len(run.test.unseen_attacks.labels), run.test.unseen_attacks.rows) == (17, 3750)
    assert run.test.accuracy >= 0.76


def test_ogg_trains_on_windows_of_the_raw_unsw_nb15_file(real_data, tmp_path):
    data = real_data / "unsw-nb15" / "UNSW-NB15_1.head20000.csv.gz"
    run = fedids.simulate(data=data, model="ogg", rounds=6, out=tmp_path)
    assert (run.config.split, run.config.window.mode) == ("time", "flows")
    assert run.test.attack_recall > 0.5
    assert run.test.false_positive_rate < 0.05


def test_shuffling_the_unsw_nb15_test_rows_does_not_move_ogg(real_data, tmp_path):
    """The file is in label blocks, where a window would give the label away."""
    flows = pd.read_csv(real_data / "unsw-nb15" / "UNSW_NB15_testing-set.csv.gz")
    test = flows.iloc[::5]
    flows.drop(test.index).to_csv(tmp_path / "train.csv", index=False)
    test.to_csv(tmp_path / "test.csv", index=False)
    test.sample(frac=1, random_state=0).to_csv(tmp_path / "shuffled.csv", index=False)
    files = {"data": tmp_path / "train.csv", "test": tmp_path / "test.csv", "out": tmp_path / "run"}
    run = fedids.simulate(model="ogg", task="binary", rounds=1, **files)
    assert run.test.accuracy > 0.9
    shuffled = fedids.evaluate(run.folder, tmp_path / "shuffled.csv")
    assert shuffled.accuracy == pytest.approx(run.test.accuracy, abs=0.001)
