"""Reducers. They add in float64 and in the order given, so arrival order never matters."""

from collections.abc import Sequence

import numpy as np

from shared_models.federation.messages import Arrays, Reply


def weighted_mean(replies: Sequence[Reply]) -> Arrays:
    """FedAvg (McMahan et al., 2017). Replies with no rows have no say, unless all have none."""
    rows = sum(reply.rows for reply in replies)
    if rows == 0:
        return replies[0].arrays
    merged = {}
    for name, like in replies[0].arrays.items():
        total = np.zeros(like.shape, np.float64)
        for reply in replies:
            total += np.multiply(reply.arrays[name], reply.rows, dtype=np.float64)
        merged[name] = (total / rows).astype(like.dtype)
    return merged


def summed(replies: Sequence[Reply]) -> Arrays:
    return {
        name: np.sum([reply.arrays[name] for reply in replies], axis=0)
        for name in replies[0].arrays
    }
