"""Runs on the public data sets; they skip unless FEDIDS_DATA names their folder."""

import pandas as pd
import pytest

import fedids
from tests.support import SHORT_REFIT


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
    run = fedids.simulate(data=data, model="ogg", out=tmp_path)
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


@pytest.mark.parametrize(
    "path",
    [
        "bot-iot",
        "cic-ddos2019/combined_data.csv.gz",
        "cic-ddos2019/DrDoS_DNS.part.172.parquet",
        "cic-ddos2019/DrDoS_NTP.part.67.parquet",
        "cicids2017/derived/cic_0.01km.csv.gz",
        "cicids2017/derived/web_attacks_balanced.csv.gz",
        "cicids2017/MachineLearningCVE/cicids2017_sample.csv.gz",
        "cicids2017/MachineLearningCVE/th1.csv.gz",
        "cicids2017/TrafficLabelling",
        "cicids2017-improved",
        "cse-cic-ids2018",
        "iot-23",
        "nf-bot-iot-v2",
        "nf-unsw-nb15-v1",
        "nsl-kdd/KDDTest-21.arff.gz",
        "rt-iot2022",
        "ton-iot",
        "unsw-nb15/UNSW_NB15_testing-set.csv.gz",
        "ustc-tfc2016",
    ],
)
def test_each_labelled_set_trains_as_it_ships(real_data, tmp_path, path):
    run = fedids.simulate(
        data=real_data / path, out=tmp_path, rounds=1, local_epochs=1, **SHORT_REFIT
    )
    assert len(run.test.per_class) >= 2
    assert run.test.roc_auc > 0.5
    assert not run.history[0].left_out
