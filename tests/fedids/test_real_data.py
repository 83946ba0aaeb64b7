"""Runs on the public data sets; they skip unless FEDIDS_DATA names their folder."""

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
