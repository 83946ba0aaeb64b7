"""The threshold of the shared novelty score: a median of the edges' own, which travels as a sum.

Each edge has one vote, whatever its size: the score that the wanted share of its held-out benign
flows reach. With many flows that vote is too high as often as too low. With few it is only their
highest score, which is mostly too low. So a vote comes with its chance of being too high, and the
sum of the chances says how many votes should lie above the threshold.
"""

import numpy as np
from numpy.typing import NDArray

CUTS = 2.0 ** np.arange(-8, 16, 1 / 16)
"""The thresholds that an edge can vote for."""
EVEN_CHANCE = 0.5
_FEWEST_ROWS = 10
_MAJORITY_FROM = 2.5 * EVEN_CHANCE
"""Below this, the votes are worth no more than those of two large edges."""


def cast_vote(scores: NDArray[np.float32], rate: float) -> tuple[NDArray[np.int64], float]:
    """Votes for each cut, and the chance. An edge with no scores has no vote."""
    votes = np.zeros(len(CUTS), np.int64)
    if len(scores):
        own = np.quantile(scores, 1 - rate, method="median_unbiased")
        votes[np.searchsorted(CUTS[:-1], own, side="right")] = 1
    return votes, _chance(len(scores), rate)


def elect_threshold(votes: NDArray[np.int64], chances: float, rate: float) -> float | None:
    """From the sums. Of several votes, neither the highest nor the lowest can win alone."""
    count = int(votes.sum())
    if not count or chances < _chance(_FEWEST_ROWS, rate):
        return None
    if count == 1:
        return float(CUTS[votes.argmax()])
    votes = votes.copy()
    if chances < _MAJORITY_FROM:
        # Either of two edges may be the odd one, so a usual threshold for this rate votes too.
        votes[np.searchsorted(CUTS[:-1], rate**-0.5 if rate else np.inf)] += 1
    rank = np.clip(int(chances) + 1, 2, votes.sum() - 1)
    return float(CUTS[::-1][np.searchsorted(votes[::-1].cumsum(), rank)])


def _chance(rows: int, rate: float) -> float:
    return min(1 - (1 - rate) ** rows, EVEN_CHANCE)
