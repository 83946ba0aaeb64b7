"""The rules that merge weights. They add in float64 and in the order given, so the order of
arrival never matters."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shared_models.federation.aggregation.limits import Sizes

Vector = NDArray[Any]
_VALUES_AT_ONCE = 1 << 21


def weighted_sum(arrays: Sequence[Vector], weights: Iterable[float]) -> Sizes:
    total = np.zeros(arrays[0].shape, np.float64)
    for array, weight in zip(arrays, weights, strict=True):
        total += np.multiply(array, weight, dtype=np.float64)
    return total


def weighted_mean(arrays: Sequence[Vector], weights: Sizes) -> Sizes:
    """FedAvg (McMahan et al., 2017)."""
    return weighted_sum(arrays, weights) / float(weights.sum())


def clipped_mean(start: Vector, vectors: Sequence[Vector], weights: Sizes, kept: Sizes) -> Sizes:
    """Of each vector's step from ``start``, only the share ``kept`` counts (Sun et al., 2019)."""
    total = weighted_sum([*vectors, start], [*(weights * kept), float(weights @ (1 - kept))])
    return total / float(weights.sum())


def trimmed_mean(vectors: Sequence[Vector], cut: int) -> Sizes:
    """Of each coordinate, without its ``cut`` lowest and highest values (Yin et al., 2018)."""
    parts = (np.sort(part, axis=0)[cut : len(part) - cut] for part in _in_parts(vectors))
    return np.concatenate([part.mean(axis=0) for part in parts])


def median(vectors: Sequence[Vector]) -> Sizes:
    return trimmed_mean(vectors, (len(vectors) - 1) // 2)


def krum_choice(vectors: Sequence[Vector], hostile: int) -> NDArray[np.bool_]:
    """All but the ``hostile`` that are furthest from their neighbours (Blanchard et al., 2017)."""
    count = len(vectors)
    products = sum((part @ part.T for part in _in_parts(vectors)), np.zeros((count, count)))
    distances = products.diagonal() + products.diagonal()[:, None] - 2 * products
    np.fill_diagonal(distances, np.inf)
    scores = np.sort(distances)[:, : count - hostile - 2].sum(axis=1)
    return np.isin(np.arange(count), np.argsort(scores, kind="stable")[: count - hostile])


def clamp_statistics(start: Vector, vectors: Sequence[Vector], hostile: int) -> Sizes:
    """Each statistic, kept near the range that ``start`` and the other vectors vouch for.

    What they have positive stays so, since it may be a variance.
    """
    ranked = np.sort(np.array([start, *vectors], np.float64), axis=0)
    low, high = ranked[hostile], ranked[-1 - hostile]
    room = high - low + np.maximum(np.abs(low), np.abs(high))
    kept: Sizes = np.clip(vectors, np.where(low > 0, low / 4, low - room), high + room)
    return kept


def _in_parts(vectors: Sequence[Vector]) -> Iterator[Sizes]:
    """Children by some of the coordinates, so that memory never holds a second copy of all."""
    width = max(_VALUES_AT_ONCE // len(vectors), 1)
    for first in range(0, len(vectors[0]), width):
        yield np.array([vector[first : first + width] for vector in vectors], np.float64)
