"""From logits to a class and an attack score for each flow.

A *cut* is an alert threshold as log-odds, which stay distinct where a probability rounds to 1.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from shared_models.model.weights import Logits


class Predictions(NamedTuple):
    predicted: NDArray[np.int64]
    log_odds: NDArray[np.float32]
    """Of any attack class against any benign one."""

    @classmethod
    def at(cls, logits: Logits, benign: NDArray[np.bool_], cut: float | None) -> Self:
        """A flow that reaches the cut gets its likeliest attack class, and others a benign one.

        Without a cut, each flow gets its likeliest class of all.
        """
        log_odds = _log_sum_exp(logits[:, ~benign]) - _log_sum_exp(logits[:, benign])
        if cut is None:
            return cls(logits.argmax(axis=1), log_odds)
        alarm = log_odds >= np.float32(cut)
        return cls(likeliest_among(logits, alarm[:, None] != benign), log_odds)

    @property
    def attack_score(self) -> NDArray[np.float32]:
        """The summed probability of the classes that are not benign."""
        score: NDArray[np.float32] = score_of(self.log_odds)
        return score


def score_of(log_odds: Any) -> Any:
    return np.exp(-np.logaddexp(0, -log_odds))


def log_odds_of(score: float | None) -> float | None:
    return None if score is None else float(np.log(score / (1 - score)))


def likeliest_among(logits: Logits, allowed: NDArray[np.bool_]) -> NDArray[np.int64]:
    best: NDArray[np.int64] = np.where(allowed, logits, -np.inf).argmax(axis=1)
    return best


def _log_sum_exp(logits: Logits) -> NDArray[np.float32]:
    """For no classes at all, it gives a number far below any logit."""
    top = logits.max(axis=1, initial=-1e4)
    total = np.exp(logits - top[:, None]).sum(axis=1)
    result: NDArray[np.float32] = top + np.log(np.maximum(total, 1))
    return result
