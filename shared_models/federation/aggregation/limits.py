"""Limits on what one child may claim, from what its siblings claim."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shared_models.federation.aggregation.vectors import Doubles

# A claim counts in full up to the larger of these: times the next claim, and of all the others.
_TIMES_THE_NEXT, _SHARE_OF_THE_REST = 1.5, 1 / 3
_SLACK_FOR_TWO = 4
"""Of two children either may be the one that lies, so the limit is this much looser."""


def without_largest(sizes: Doubles, byzantine: int) -> Doubles:
    """Sorts each column, and drops its ``byzantine`` largest entries, which may be false."""
    return np.sort(sizes, axis=0)[: len(sizes) - byzantine]


def row_cap(claims: Sequence[int], byzantine: int) -> int | None:
    """The most rows, or edges, that one claim may count for. Claims of zero are ignored."""
    sizes = np.array([claim for claim in claims if claim], np.float64)
    if len(sizes) < 2:
        return None
    byzantine = max(min(byzantine, (len(sizes) - 1) // 2), 1)
    rest = without_largest(sizes, byzantine)
    limit = max(_TIMES_THE_NEXT * rest[-1], _SHARE_OF_THE_REST * rest.sum() / byzantine)
    return int(np.ceil(limit * (_SLACK_FOR_TWO if len(sizes) == 2 else 1)))


def rescale_counts(counts: NDArray[np.int64], total: int) -> NDArray[np.int64]:
    """Scales the counts down, if need be, to whole numbers that add up to ``total``."""
    running = counts.ravel().cumsum(dtype=np.float64)
    if not len(running) or running[-1] <= total:
        return counts
    scaled_running = np.rint(running / running[-1] * total).astype(np.int64)
    scaled: NDArray[np.int64] = np.diff(scaled_running, prepend=0).reshape(counts.shape)
    return scaled
