"""Draws an edge's batch for each trip of the refit.

Every edge samples a class at the same rate, which follows from the survey. So the edges' batches
add up to one batch of the pooled rows, however the classes are spread over them.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shared_models.federation.aggregation.rules import RULES
from shared_models.flows.selection import Selection
from shared_models.flows.table import UNLABELLED, Rows
from shared_models.flows.windows import cut_windows
from shared_models.model.spec import ModelSpec

FEWEST_BATCH_ROWS = 64
"""A gradient says more about each row when it has few, so no edge sends one of fewer than this."""
_CLASS_SIZE_POWER = 0.75
"""A class's share of a batch goes with its size to this power, so rare ones are in every batch."""
_HIGHEST_RATE = 4


class WeightedWindows(NamedTuple):
    """Windows of one length. Each array is windows by flows."""

    positions: Rows
    targets: Rows
    weights: NDArray[np.float32]
    """What each flow counts for in the loss."""


def class_rates(spec: ModelSpec) -> NDArray[np.float64]:
    """The expected weight in a batch of one row of each class."""
    rows = _class_rows(spec)
    shares = rows**_CLASS_SIZE_POWER / (rows**_CLASS_SIZE_POWER).sum()
    batch_size = min(spec.settings.refit.batch_size, rows.sum())
    rates: NDArray[np.float64] = np.minimum(batch_size * shares / rows, _HIGHEST_RATE)
    return rates


def logit_offsets(spec: ModelSpec) -> NDArray[np.float64]:
    """Added to the logits in the loss only (Menon et al., 2021).

    They undo the rates, and flatten the federation's prior by `refit.balance`.
    """
    offsets: NDArray[np.float64] = np.log(
        class_rates(spec) * _class_rows(spec) ** spec.settings.refit.balance
    )
    return offsets


def _class_rows(spec: ModelSpec) -> NDArray[np.float64]:
    return np.maximum([member.training_rows for member in spec.classes.members], 1.0)


class _Stratum(NamedTuple):
    """The windows whose rarest class is ``target``."""

    target: int
    starts: Rows
    lengths: Rows
    new_rows: Rows
    """Each window's rows of that class, without those that an earlier window also holds."""
    expected: float
    """How many of these windows would hold the stratum's share of a batch."""


class BatchSampler:
    """Stratified sampling of windows. A single flow is a window of length one.

    Each stratum is in every batch, and is weighted so that the batch's loss is unbiased.
    """

    def __init__(self, spec: ModelSpec, flows: Selection, fewest_rows: int) -> None:
        self._targets, self._fewest_rows = spec.classes.targets(flows), fewest_rows
        self.rows = int(np.count_nonzero(self._targets != UNLABELLED))
        # Under a robust rule, the survey counted a very large edge for only so many rows.
        is_capped = spec.most_rows and any(RULES[t.rule].is_robust for t in spec.settings.tiers)
        self._surveyed_share = min((spec.most_rows or 0) / max(self.rows, 1), 1) if is_capped else 1
        groups = [g for g in cut_windows(flows, spec.settings.window) if len(g.starts)]
        rates = np.append(class_rates(spec), 0)  # unlabelled rows index the last one
        holders = sum(np.bincount(g.positions().ravel(), minlength=len(flows)) for g in groups)
        self._weights = rates[self._targets] / np.maximum(holders, 1)
        # Ranking classes from the commonest lets a maximum find a window's rarest one.
        by_rank = np.append(UNLABELLED, np.argsort(-_class_rows(spec), kind="stable"))
        ranks = np.empty_like(by_rank)
        ranks[by_rank] = np.arange(len(by_rank))
        columns = [np.empty((0, 5))]
        for group in groups:
            positions = group.positions()
            targets = self._targets[positions]
            rarest = by_rank[ranks[targets].max(axis=1)]
            new_rows = ((targets == rarest[:, None]) & group.scored()).sum(axis=1)
            lengths, mass = (
                np.full(len(rarest), group.length),
                self._weights[positions].mean(axis=1),
            )
            columns.append(np.column_stack([rarest, group.starts, lengths, new_rows, mass]))
        table = np.concatenate(columns)
        self._strata = []
        for target in np.setdiff1d(table[:, 0], [UNLABELLED]):
            own = table[table[:, 0] == target]
            starts, lengths, new_rows = own[:, 1:4].T.astype(np.int64)
            self._strata.append(_Stratum(int(target), starts, lengths, new_rows, own[:, 4].sum()))

    def draw(self, rng: np.random.Generator, scale: float) -> list[WeightedWindows]:
        """A batch that is ``scale`` times the edge's usual share, or none without labelled rows.

        Each class has at least ``fewest_rows`` distinct rows in it, or carries no weight.
        """
        if not self._strata:
            return []
        starts, lengths, factors = map(np.concatenate, zip(*self._pick(rng, scale), strict=True))
        parts = [
            (starts[lengths == n, None] + np.arange(n), factors[lengths == n, None])
            for n in np.unique(lengths)
        ]
        drawn = self._targets[np.unique(np.concatenate([p.ravel() for p, _ in parts]))]
        classes, counts = np.unique(drawn, return_counts=True)
        too_small = classes[counts < self._fewest_rows]
        batch = []
        for positions, factor in parts:
            targets = self._targets[positions]
            weights = self._weights[positions] * factor * ~np.isin(targets, too_small)
            batch.append(WeightedWindows(positions, targets, weights.astype(np.float32)))
        return batch

    def _pick(
        self, rng: np.random.Generator, scale: float
    ) -> Iterator[tuple[Rows, Rows, NDArray[np.float64]]]:
        """For each stratum, the drawn windows' starts and lengths, and the factor on their loss."""
        expected_rows = sum(s.expected * s.lengths[0] for s in self._strata)
        growth = max(scale * self._surveyed_share, FEWEST_BATCH_ROWS / expected_rows)
        for stratum in self._strata:
            size = len(stratum.starts)
            count = min(math.ceil(growth * stratum.expected), size)
            spare = min(max(count, 4 * self._fewest_rows), size)
            order = rng.choice(size, spare, replace=False)
            needed = np.searchsorted(stratum.new_rows[order].cumsum(), self._fewest_rows) + 1
            chosen = order[: max(count, needed)]
            factor = np.full(len(chosen), scale * size / len(chosen))
            yield stratum.starts[chosen], stratum.lengths[chosen], factor
