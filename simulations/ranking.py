"""Scores that need no threshold, as they judge how a model ranks the flows."""

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

FIXED_FALSE_POSITIVE_RATE = 0.01


class Ranking(BaseModel):
    mean_average_precision: float
    """mAP: each class against the rest, averaged over the classes that are present."""
    roc_auc: float | None
    """Attack against benign."""
    recall_at_1_percent_fpr: float | None
    """Attack recall at the best threshold with at most 1% false positives on these rows."""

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
            hits, misses = _counts_from_the_top(score, true == target)
            precisions.append(np.diff(hits) @ (hits / np.maximum(hits + misses, 1))[1:] / hits[-1])
        area = recall = None
        if attack.any() and not attack.all():
            hits, misses = _counts_from_the_top(log_odds, attack)
            recalls, rates = hits / hits[-1], misses / misses[-1]
            area = float(np.trapezoid(recalls, rates))
            recall = float(recalls[rates <= FIXED_FALSE_POSITIVE_RATE][-1])
        return Ranking(
            mean_average_precision=float(np.mean(precisions)),
            roc_auc=area,
            recall_at_1_percent_fpr=recall,
        )


def _counts_from_the_top(
    score: NDArray[np.floating], positive: NDArray[np.bool_]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Positives and negatives at or above each distinct score, after a leading zero."""
    order = np.argsort(-score)
    ends = np.append(np.flatnonzero(np.diff(score[order])), len(score) - 1)
    hits = np.cumsum(positive[order])[ends]
    return np.append(0, hits), np.append(0, ends + 1 - hits)
