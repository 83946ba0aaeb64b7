"""Computes the scores that need no threshold."""

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

FIXED_FALSE_POSITIVE_RATE = 0.01


class Ranking(BaseModel):
    """Scores of how well a model ranks the flows, whatever its threshold."""

    mean_average_precision: float
    """The average precision of each class against the rest, averaged over the classes that are
    present (mAP)."""
    roc_auc: float | None
    """The area under the ROC curve for attack against benign, or None unless both are present."""
    recall_at_1_percent_fpr: float | None
    """The best attack recall of any threshold that has at most 1% false positives on these rows."""

    @staticmethod
    def of_logits(
        logits: NDArray[np.float32],
        log_odds: NDArray[np.float32],
        true: NDArray[np.int64],
        attack: NDArray[np.bool_],
    ) -> "Ranking":
        known = true >= 0
        if not known.all():
            logits, log_odds = logits[known], log_odds[known]
            true, attack = true[known], attack[known]
        total = np.logaddexp.reduce(logits, axis=1, dtype=np.float64)
        precisions = []
        for target in np.unique(true):
            # A class that the model lacks has the same probability, zero, for every flow.
            score = logits[:, target] - total if target < logits.shape[1] else np.zeros(len(true))
            true_positives, false_positives = _cumulative_counts(score, true == target)
            precision = true_positives / np.maximum(true_positives + false_positives, 1)
            precisions.append(np.diff(true_positives) @ precision[1:] / true_positives[-1])
        area = recall = None
        if attack.any() and not attack.all():
            true_positives, false_positives = _cumulative_counts(log_odds, attack)
            recalls, rates = (
                true_positives / true_positives[-1],
                false_positives / false_positives[-1],
            )
            area = float(np.trapezoid(recalls, rates))
            recall = float(recalls[rates <= FIXED_FALSE_POSITIVE_RATE][-1])
        return Ranking(
            mean_average_precision=float(np.mean(precisions)),
            roc_auc=area,
            recall_at_1_percent_fpr=recall,
        )


def _cumulative_counts(
    score: NDArray[np.floating], positive: NDArray[np.bool_]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Count the positives and negatives at or above each distinct score, after a leading zero."""
    order = np.argsort(-score)
    ends = np.append(np.flatnonzero(np.diff(score[order])), len(score) - 1)
    true_positives = np.cumsum(positive[order])[ends]
    return np.append(0, true_positives), np.append(0, ends + 1 - true_positives)
