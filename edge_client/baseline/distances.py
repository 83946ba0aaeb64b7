"""The distance from a flow to the nearest of some example flows, and the choice of those."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from edge_client.baseline.activity import combined
from shared_models.flows.encoder import distinct_rows
from shared_models.flows.table import Rows

MISMATCH = 2.0
"""How far apart another device, port or category puts two flows."""
_RADII = 4 / 2 ** (np.arange(9) / 2)
_CANDIDATES = 192
_CELLS_IN_CACHE = 1 << 17


@dataclass(frozen=True)
class Places:
    """Flows in a space where distance means unlikeness."""

    numbers: NDArray[np.float32]
    keys: NDArray[np.uint32]
    """Each pair that differs adds `MISMATCH` at a right angle. A key of 0 differs from none."""

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def key_columns(self) -> list[tuple[NDArray[np.uint32], NDArray[np.bool_]]]:
        """Each in one piece of memory, and where it is not 0."""
        return [(column, column != 0) for column in np.ascontiguousarray(self.keys.T)]

    def take(self, rows: Rows | slice | NDArray[np.bool_]) -> Self:
        return type(self)(self.numbers[rows], self.keys[rows])


def squared_distances(flows: Places, examples: Places) -> NDArray[np.float32]:
    """Flows by examples."""
    squares = _extended(flows.numbers) @ _weights(examples, flows)
    return squares + _penalties(flows.keys, examples)


def nearest_distances(flows: Places, examples: Places) -> NDArray[np.float32]:
    found = np.empty(len(flows), np.float32)
    extended, weights = _extended(flows.numbers), _weights(examples, flows)
    # Like keys side by side, so that each part has few different ones to compare.
    order = np.argsort(kinds := combined(*flows.keys.T))
    extended, keys, kinds = extended[order], flows.keys[order], kinds[order]
    step = max(_CELLS_IN_CACHE // len(examples), 1)
    for start in range(0, len(flows), step):
        part = slice(start, start + step)
        if kinds[part][0] == kinds[part][-1]:  # as in a flood: the constant takes the penalties
            shifted = weights.copy()
            shifted[-1] += _penalties(keys[part][:1], examples)[0]
            squares = extended[part] @ shifted
        else:
            squares = extended[part] @ weights
            begins = np.concatenate([[True], kinds[part][1:] != kinds[part][:-1]])
            squares += _penalties(keys[part][begins], examples)[begins.cumsum() - 1]
        found[order[part]] = squares.min(axis=1)
    return np.sqrt(np.maximum(found, 0))


def cover(flows: Places, most: int) -> Rows:
    """At most so many of the flows, such that none is far from them all.

    It goes by distance alone, so a nightly backup is as well known as a million look-ups.
    """
    rng, chosen = np.random.default_rng(0), np.empty(0, np.int64)
    left = np.sort(distinct_rows(flows.numbers, flows.keys)[0])
    distance = np.full(len(left), np.inf, np.float32)
    for radius in _RADII:
        far, before = rng.permutation(left[distance > radius]), len(chosen)
        while len(far) and len(chosen) < most:
            picks = _spread_out(flows, far[:_CANDIDATES], radius)
            chosen, far = np.concatenate([chosen, picks])[:most], far[_CANDIDATES:]
            far = far[nearest_distances(flows.take(far), flows.take(picks)) > radius]
        if len(chosen) == most:
            break
        if len(chosen) > before:
            nearer = nearest_distances(flows.take(left), flows.take(chosen[before:]))
            distance = np.minimum(distance, nearer)
            left, distance = left[distance > _RADII[-1]], distance[distance > _RADII[-1]]
    return chosen


def _spread_out(flows: Places, candidates: Rows, radius: float) -> Rows:
    """Each candidate in turn, unless one that was picked is near it."""
    some = flows.take(candidates)
    apart, free = squared_distances(some, some) > radius**2, np.ones(len(some), np.bool_)
    picks = []
    while free[at := int(free.argmax())]:
        picks.append(at)
        free &= apart[at]
        free[at] = False
    return candidates[picks]


def _extended(numbers: NDArray[np.float32]) -> NDArray[np.float32]:
    """With the square and a 1, so that one product gives squared distances."""
    squares = np.einsum("ij,ij->i", numbers, numbers)
    return np.column_stack([numbers, squares, np.ones_like(squares)])


def _weights(examples: Places, flows: Places) -> NDArray[np.float32]:
    """Where the flows have fewer numbers than the examples, the last are not compared."""
    numbers = examples.numbers[:, : flows.numbers.shape[1]]
    squares = np.einsum("ij,ij->i", numbers, numbers)
    return np.vstack([-2 * numbers.T, np.ones_like(squares), squares])


def _penalties(keys: NDArray[np.uint32], examples: Places) -> NDArray[np.float32]:
    differing = np.zeros((len(keys), len(examples)), np.uint8)
    for ours, (theirs, is_known) in zip(keys.T, examples.key_columns, strict=True):
        differs = (ours[:, None] != theirs) & is_known
        differs[ours == 0] = False
        differing += differs.view(np.uint8)
    return differing * np.float32(MISMATCH**2)
