"""The arithmetic of aggregation.

Everything is added in float64 and in the order given, so the order of arrival never matters.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[Any]
Doubles = NDArray[np.float64]
_VALUES_AT_ONCE = 1 << 21


def weighted_sum(arrays: Sequence[Vector], weights: Iterable[float]) -> Doubles:
    total = np.zeros(arrays[0].shape, np.float64)
    for array, weight in zip(arrays, weights, strict=True):
        total += np.multiply(array, weight, dtype=np.float64)
    return total


def weighted_mean(arrays: Sequence[Vector], weights: Doubles) -> Doubles:
    return weighted_sum(arrays, weights) / float(weights.sum())


def clipped_mean(
    start: Vector, vectors: Sequence[Vector], weights: Doubles, kept: Doubles
) -> Doubles:
    """A weighted mean in which only the share ``kept`` of each step from ``start`` counts."""
    total = weighted_sum([*vectors, start], [*(weights * kept), float(weights @ (1 - kept))])
    return total / float(weights.sum())


def trimmed_mean(vectors: Sequence[Vector], trimmed: int) -> Doubles:
    """Each coordinate's mean, without its ``trimmed`` lowest and highest values."""
    parts = (np.sort(part, axis=0)[trimmed : len(part) - trimmed] for part in _in_parts(vectors))
    return np.concatenate([part.mean(axis=0) for part in parts])


def median(vectors: Sequence[Vector]) -> Doubles:
    return trimmed_mean(vectors, (len(vectors) - 1) // 2)


def krum_choice(vectors: Sequence[Vector], byzantine: int) -> NDArray[np.bool_]:
    """Marks all vectors but the ``byzantine`` that are furthest from their nearest neighbours."""
    count = len(vectors)
    products = sum((part @ part.T for part in _in_parts(vectors)), np.zeros((count, count)))
    distances = products.diagonal() + products.diagonal()[:, None] - 2 * products
    np.fill_diagonal(distances, np.inf)
    scores = np.sort(distances)[:, : count - byzantine - 2].sum(axis=1)
    return np.isin(np.arange(count), np.argsort(scores, kind="stable")[: count - byzantine])


def clamp_statistics(start: Vector, vectors: Sequence[Vector], byzantine: int) -> Doubles:
    """Keeps each value near the range of ``start`` and the vectors, less their extremes.

    A value that is positive throughout that range stays positive, since it may be a variance.
    """
    ranked = np.sort(np.array([start, *vectors], np.float64), axis=0)
    low, high = ranked[byzantine], ranked[-1 - byzantine]
    margin = high - low + np.maximum(np.abs(low), np.abs(high))
    clamped: Doubles = np.clip(vectors, np.where(low > 0, low / 4, low - margin), high + margin)
    return clamped


def lengths_and_cosines(start: Vector, vectors: Sequence[Vector]) -> tuple[Doubles, Doubles]:
    """The length of each step from ``start``, and its cosine with the others' summed directions."""
    lengths, directions = np.zeros(len(vectors)), np.zeros(len(start))
    for index, vector in enumerate(vectors):
        update = np.subtract(vector, start, dtype=np.float64)
        lengths[index] = np.linalg.norm(update)
        directions += update / max(lengths[index], 1e-30)
    if len(vectors) < 2:
        return lengths, np.zeros(1)
    along = np.array([vector @ directions for vector in vectors]) - start @ directions
    along, own = along / np.maximum(lengths, 1e-30), np.sign(lengths)
    rest = np.sqrt(np.maximum(directions @ directions - 2 * along + own, 1e-12))
    return lengths, own * (along - own) / rest


def _in_parts(vectors: Sequence[Vector]) -> Iterator[Doubles]:
    """Stacks a range of coordinates at a time, so that memory never holds a copy of them all."""
    width = max(_VALUES_AT_ONCE // len(vectors), 1)
    for first in range(0, len(vectors[0]), width):
        yield np.array([vector[first : first + width] for vector in vectors], np.float64)
