import numpy as np
import pytest

from shared_models.verdicts import Verdicts, choose_threshold, score_histogram
from tests.support import make_blueprint, make_flows

CLASSES = make_blueprint(make_flows(200)).classes


def threshold_for(benign_odds, attack_odds, rate=None):
    odds = np.concatenate([benign_odds, attack_odds])
    logits = np.column_stack([0 * odds, odds, 0 * odds - 40]).astype(np.float32)
    true = np.repeat([0, 1], [len(benign_odds), len(attack_odds)])
    return choose_threshold(score_histogram(logits, true, CLASSES.benign), CLASSES, rate).threshold


def test_an_alarm_gets_the_likeliest_attack_even_if_benign_is_likelier():
    logits = np.log(np.float32([[0.4, 0.25, 0.35], [0.7, 0.2, 0.1]]))
    predicted = [
        Verdicts.of(logits, CLASSES.benign, t).predicted.tolist() for t in (None, 0.5, 0.2)
    ]
    assert predicted == [[0, 0], [2, 0], [2, 1]]


def test_the_threshold_moves_to_between_the_classes():
    assert 0.95 < threshold_for(np.full(100, 3.1), np.full(100, 6.1)) < 0.998
    assert 0.002 < threshold_for(np.full(100, -6.1), np.full(100, -3.1)) < 0.05


def test_a_few_false_alarms_are_spent_on_a_lower_threshold():
    def with_stragglers(count):
        return threshold_for(np.repeat([-6, 3.1], [1000 - count, count]), np.full(1000, 7))

    assert with_stragglers(5) == 0.5
    assert with_stragglers(6) > 0.95


@pytest.mark.parametrize("rate", [None, 0.01])
def test_attack_rows_alone_do_not_lower_the_threshold(rate):
    assert threshold_for(np.zeros(0), np.linspace(-7, 7, 500), rate) == 0.5
