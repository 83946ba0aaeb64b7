import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics

from shared_models.model.metrics import Scores, count_confusion
from shared_models.model.predictions import Predictions
from simulations.ranking import Ranking

BENIGN = np.array([True, False, False, False])


@given(st.integers(0, 999), st.booleans())
def test_every_score_is_scikit_learns(seed, with_ties):
    rng = np.random.default_rng(seed)
    true = rng.permutation(
        np.append(rng.integers(4, size=400), range(5))
    )  # the model lacks class 4
    logits = (rng.normal(size=(405, 4)) + 2 * np.eye(5, 4)[true]).astype(np.float32)
    if with_ties:
        logits[200:] = logits[rng.integers(5, size=205)]
    verdicts, attack = Predictions.at(logits, BENIGN, None), true > 0
    probabilities = np.pad(softmax(logits.astype(float), axis=1), ((0, 0), (0, 1)))
    np.testing.assert_allclose(verdicts.attack_score, 1 - probabilities[:, 0], atol=1e-6)

    ranking = Ranking.of_logits(logits, verdicts.log_odds, true, attack)
    rates, recalls, _ = metrics.roc_curve(attack, verdicts.log_odds, drop_intermediate=False)
    assert dict(ranking) == pytest.approx(
        {
            "mean_average_precision": metrics.average_precision_score(
                np.eye(5)[true], probabilities
            ),
            "roc_auc": metrics.roc_auc_score(attack, verdicts.log_odds),
            "recall_at_1_percent_fpr": recalls[rates <= 0.01].max(),
        }
    )
    predicted = verdicts.predicted
    scores = Scores.of(count_confusion(true, predicted, 5), "abcde", np.append(BENIGN, False))
    macro, weighted = (
        metrics.precision_recall_fscore_support(true, predicted, average=how, zero_division=0)[:3]
        for how in ("macro", "weighted")
    )
    assert (scores.macro_precision, scores.macro_recall, scores.macro_f1) == pytest.approx(macro)
    assert (scores.weighted_precision, scores.accuracy, scores.weighted_f1) == pytest.approx(
        weighted
    )
    assert scores.mcc == pytest.approx(metrics.matthews_corrcoef(true, predicted))
