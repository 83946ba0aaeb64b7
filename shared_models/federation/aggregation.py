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
    merged = {}
    for name, like in replies[0].arrays.items():
        total = np.zeros(like.shape, np.float64 if like.dtype.kind == "f" else like.dtype)
        for reply in replies:
            total += reply.arrays[name]
        merged[name] = total.astype(like.dtype)
    return merged
