import numpy as np
import pytest

import fedids
from tests.sensors import benign, with_scans, write_zeek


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
    assert 0.005 <= (after := flagged_share(run, later)) <= 0.02
    assert fedids.evaluate(run, later).with_novelty.false_positive_rate == pytest.approx(
        after, abs=5e-4
    )
    fedids.reset_calibration(run)
    assert flagged_share(run, later) == before


def test_alerts_a_day_go_by_the_time_that_the_sample_covers(run, tmp_path):
    sample = write_zeek(tmp_path / "hour.log", benign(3600, seed=7))
    result = fedids.calibrate(run, sample, alerts_per_day=24 * 10.5)
    assert result.flagged_after == 10
    assert "sample is short" in result.notes[0] and "less than a day" in result.notes[1]


@pytest.mark.parametrize(
    ("target", "needs"), [({"alerts_per_day": 6}, "12 hours"), ({}, "3,000 flows")]
)
def test_too_short_a_sample_is_refused_with_what_it_would_take(target, needs, run, tmp_path):
    sample = write_zeek(tmp_path / "short.log", benign(500))
    with pytest.raises(fedids.InputError, match=f"too short.*at least {needs}"):
        fedids.calibrate(run, sample, **target)
    assert not (run / "model" / "calibration.json").exists()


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
