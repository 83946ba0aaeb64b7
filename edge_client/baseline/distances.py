"""Nearest-neighbour distances between flows, and the choice of a baseline's example flows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from edge_client.baseline.activity import combine_keys
from shared_models.flows.encoder import distinct_rows
from shared_models.flows.table import Rows

MISMATCH = 2.0
"""The distance that a different device, port or category puts between two flows."""
_RADII = 4 / 2 ** (np.arange(9) / 2)
_CANDIDATES = 192
_CELLS_IN_CACHE = 1 << 17


@dataclass(frozen=True)
class Embedding:
    """Flows as points in a space in which similar flows are close together."""

    numbers: NDArray[np.float32]
    keys: NDArray[np.uint32]
    """Each key that differs adds `MISMATCH` squared to the squared distance. 0 matches any key."""

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def key_columns(self) -> list[tuple[NDArray[np.uint32], NDArray[np.bool_]]]:
        """Each column of the keys as a contiguous array, with a mask of its nonzero values."""
        return [(column, column != 0) for column in np.ascontiguousarray(self.keys.T)]

    def take(self, rows: Rows | slice | NDArray[np.bool_]) -> Self:
        return type(self)(self.numbers[rows], self.keys[rows])


def squared_distances(flows: Embedding, examples: Embedding) -> NDArray[np.float32]:
    """A matrix with a row for each flow and a column for each example."""
    squares = _flow_terms(flows.numbers) @ _example_terms(examples, flows)
    return squares + _penalties(flows.keys, examples)


def nearest_distances(flows: Embedding, examples: Embedding) -> NDArray[np.float32]:
    found = np.empty(len(flows), np.float32)
    terms, example_terms = _flow_terms(flows.numbers), _example_terms(examples, flows)
    # Sorting by key leaves few distinct keys to compare in each part.
    order = np.argsort(kinds := combine_keys(*flows.keys.T))
    terms, keys, kinds = terms[order], flows.keys[order], kinds[order]
    step = max(_CELLS_IN_CACHE // len(examples), 1)
    for start in range(0, len(flows), step):
        part = slice(start, start + step)
        if kinds[part][0] == kinds[part][-1]:  # equal keys, as in a flood: one penalty for all
            shifted = example_terms.copy()
            shifted[-1] += _penalties(keys[part][:1], examples)[0]
            squares = terms[part] @ shifted
        else:
            squares = terms[part] @ example_terms
            begins = np.concatenate([[True], kinds[part][1:] != kinds[part][:-1]])
            squares += _penalties(keys[part][begins], examples)[begins.cumsum() - 1]
        found[order[part]] = squares.min(axis=1)
    return np.sqrt(np.maximum(found, 0))


def choose_examples(flows: Embedding, limit: int) -> Rows:
    """Choose at most ``limit`` of the flows, so that every flow is close to a chosen one.

    Only distance counts, not frequency, so a nightly backup is represented as well as a million DNS
    queries.
    """
    rng, chosen = np.random.default_rng(0), np.empty(0, np.int64)
    remaining = np.sort(distinct_rows(flows.numbers, flows.keys)[0])
    distance = np.full(len(remaining), np.inf, np.float32)
    for radius in _RADII:
        far, before = rng.permutation(remaining[distance > radius]), len(chosen)
        while len(far) and len(chosen) < limit:
            picks = _pick_far_apart(flows, far[:_CANDIDATES], radius)
            chosen, far = np.concatenate([chosen, picks])[:limit], far[_CANDIDATES:]
            far = far[nearest_distances(flows.take(far), flows.take(picks)) > radius]
        if len(chosen) == limit:
            break
        if len(chosen) > before:
            nearer = nearest_distances(flows.take(remaining), flows.take(chosen[before:]))
            distance = np.minimum(distance, nearer)
            remaining, distance = remaining[distance > _RADII[-1]], distance[distance > _RADII[-1]]
    return chosen


def _pick_far_apart(flows: Embedding, candidates: Rows, radius: float) -> Rows:
    """Pick each candidate in turn, unless it is within ``radius`` of an earlier pick."""
    some = flows.take(candidates)
    apart, free = squared_distances(some, some) > radius**2, np.ones(len(some), np.bool_)
    picks = []
    while free[at := int(free.argmax())]:
        picks.append(at)
        free &= apart[at]
        free[at] = False
    return candidates[picks]


def _flow_terms(numbers: NDArray[np.float32]) -> NDArray[np.float32]:
    """Append the squared norm and a 1, so that the product with `_example_terms` gives squared
    distances."""
    squares = np.einsum("ij,ij->i", numbers, numbers)
    return np.column_stack([numbers, squares, np.ones_like(squares)])


def _example_terms(examples: Embedding, flows: Embedding) -> NDArray[np.float32]:
    """The right side of that product. Columns that the flows lack are not compared."""
    numbers = examples.numbers[:, : flows.numbers.shape[1]]
    squares = np.einsum("ij,ij->i", numbers, numbers)
    return np.vstack([-2 * numbers.T, np.ones_like(squares), squares])


def _penalties(keys: NDArray[np.uint32], examples: Embedding) -> NDArray[np.float32]:
    differing = np.zeros((len(keys), len(examples)), np.uint8)
    for ours, (theirs, is_known) in zip(keys.T, examples.key_columns, strict=True):
        differs = (ours[:, None] != theirs) & is_known
        differs[ours == 0] = False
        differing += differs.view(np.uint8)
    return differing * np.float32(MISMATCH**2)
