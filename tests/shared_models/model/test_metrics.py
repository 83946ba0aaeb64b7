import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from shared_models.model.metrics import Scores, count_confusion

BENIGN = np.array([True, True, False, False])


def scores_of(true, predicted):
    return Scores.of(count_confusion(np.array(true), np.array(predicted), 4), "abcd", BENIGN)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=60))
def test_scores_agree_with_scikit_learn(pairs):
    true, predicted = zip(*pairs, strict=True)
    scores = scores_of(true, predicted)
    assert scores.accuracy == pytest.approx(metrics.accuracy_score(true, predicted))
    for ours, average in ((scores.macro_f1, "macro"), (scores.weighted_f1, "weighted")):
        theirs = metrics.f1_score(true, predicted, average=average, zero_division=0)
        assert ours == pytest.approx(theirs)


def test_an_alarm_is_any_attack_class():
    scores = scores_of([0, 0, 1, 1, 2, 2, 3], [1, 0, 1, 2, 3, 0, 3])
    assert (scores.false_positive_rate, scores.attack_recall) == (1 / 4, 2 / 3)
    assert scores_of([2], [2]).false_positive_rate is None
