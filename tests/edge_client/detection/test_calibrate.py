import re

import numpy as np
import pytest

import fedids
from tests.sensors import START, benign, scan, slowly, train_on, with_scans, write_zeek


def flagged_share(run, log):
    return np.mean(["alert" in event for event in fedids.detect(run, log, all=True)])


def test_a_rate_set_on_some_benign_flows_holds_on_others_of_that_site(run, tmp_path):
    sample, later = (
        write_zeek(tmp_path / f"{seed}.log", benign(4000, seed=seed, size=8), labelled=True)
        for seed in (7, 8)
    )
    before = flagged_share(run, later)
    assert before > 0.2
    result = fedids.calibrate(run, sample, false_positive_rate=0.01)
    assert 35 <= result.flagged_after <= 40 < result.flagged_before
    assert 0.003 <= (after := flagged_share(run, later)) <= 0.02
    scores = fedids.evaluate(run, later).with_novelty
    assert (scores.false_positive_rate, scores.baseline) == (pytest.approx(after, abs=5e-4), "site")
    fedids.reset_calibration(run)
    assert flagged_share(run, later) == before


@pytest.mark.parametrize("features", ["portable", "native"])
def test_a_model_from_elsewhere_finds_what_is_odd_here(features, run, site_logs, tmp_path):
    """This site's usual flows are far from the model's, and its attack is just like those."""
    if features == "native":
        run = train_on(tmp_path / "native", site_logs, features="native", rounds=1, local_epochs=1)
    fedids.calibrate(run, write_zeek(tmp_path / "here.log", benign(2000, seed=7, size=30)))
    flows = benign(500, seed=8, size=30) + benign(50, START + 500, seed=9)
    later = write_zeek(tmp_path / "later.log", flows, labelled=True)
    events = list(fedids.detect(run, later, all=True))
    flagged = np.array(["alert" in event for event in events])
    assert flagged[:500].mean() < 0.02 and flagged[500:].mean() > 0.95
    assert events[-1]["fedids"]["baseline"] == "site"
    assert {"bytes", "size", "duration"} & set(
        events[-1]["fedids"]["stand_out"][0]["feature"].split("_")
    )
    assert fedids.evaluate(run, later).with_novelty.false_positive_rate == pytest.approx(
        flagged.mean()
    )


def test_alerts_a_day_are_counted_after_grouping(run, tmp_path):
    sample, later = (
        write_zeek(tmp_path / f"{seed}.log", slowly(benign(6000, seed=seed), 100))
        for seed in (7, 8)
    )
    result = fedids.calibrate(run, sample, alerts_per_day=4)
    assert result.days == pytest.approx(6.94, abs=0.05) and not result.notes
    assert 2 <= result.alerts_per_day <= 4
    assert 5 <= len(list(fedids.detect(run, later))) <= 4 * 7


@pytest.mark.parametrize(
    ("target", "says"),
    [
        ({"alerts_per_day": 6}, r"up to \d+ alerts a day.*12 hours"),
        ({}, r"up to 0.6%.*3,000 flows"),
    ],
)
def test_a_short_sample_is_taken_and_reports_its_upper_bound(target, says, run, tmp_path):
    result = fedids.calibrate(run, write_zeek(tmp_path / "short.log", benign(500)), **target)
    assert re.search(says, result.notes[0]) and "less than a day" in result.notes[1]
    assert flagged_share(run, write_zeek(tmp_path / "later.log", benign(500, seed=1))) < 0.02
    assert flagged_share(run, write_zeek(tmp_path / "scan.log", scan(100))) == 1


def test_a_handful_of_flows_is_refused_and_changes_nothing(run, tmp_path):
    with pytest.raises(fedids.InputError, match=r"too short.*at least 20"):
        fedids.calibrate(run, write_zeek(tmp_path / "short.log", benign(19)))
    assert not (run / "model" / "calibration.json").exists()


def test_a_sample_too_large_to_keep_still_meets_its_rate(run, tmp_path, monkeypatch):
    monkeypatch.setattr("edge_client.baseline.sample.Sampler.__init__.__defaults__", (2000,))
    monkeypatch.setattr("edge_client.ingest.formats.bad_lines.BLOCK_BYTES", 100_000)
    sample, later = (write_zeek(tmp_path / f"{n}.log", benign(12_000, seed=n)) for n in (7, 8))
    assert fedids.calibrate(run, sample, false_positive_rate=0.01).flows == 12_000
    assert 0.003 <= flagged_share(run, later) <= 0.02


def test_flows_labelled_as_attacks_are_not_taken_as_benign(run, tmp_path):
    sample = write_zeek(tmp_path / "mixed.log", with_scans(600, seed=7), labelled=True)
    result = fedids.calibrate(run, sample, false_positive_rate=0.02)
    assert (result.flows, result.attacks_left_out) == (600, 160)
    assert fedids.evaluate(run, sample).attack_recall > 0.95


def test_copies_of_a_flow_cannot_push_the_rate_past_its_target(run, tmp_path):
    [odd] = benign(1, size=50)
    flows = [
        flow | odd | {"ts": flow["ts"]} if at % 20 == 0 else flow
        for at, flow in enumerate(benign(1000))
    ]
    sample = write_zeek(tmp_path / "copies.log", flows)
    fedids.calibrate(run, sample, false_positive_rate=0.01)
    assert flagged_share(run, sample) <= 0.01
