"""How many false alarms a site will bear, and the lowest threshold that keeps to that."""

import bisect
import math
from collections.abc import Callable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from edge_client.baseline.activity import combined
from edge_client.baseline.baseline import spans_of
from edge_client.baseline.periods import QUIET_SECONDS, period_number
from edge_client.baseline.points import DEVICE
from edge_client.baseline.target import Target
from shared_models.flows.table import NO_HOST, Rows

DAY = 86_400
_LONGEST_GAP = 3600
"""A longer silence is a break between recordings, not time without false alarms."""
_MOST_FLAGGED, _SPENT = 0.01, 0.7
_MARGIN = 1e-3
"""Copies of a flow can score a little differently, and must fall on one side."""


class Budget:
    """A target, for one sample. Amounts are in alerts, or for a rate in flagged flows."""

    def __init__(self, sample: pl.DataFrame, target: Target) -> None:
        self._weights = sample["weight"].to_numpy().astype(np.float64)
        self._times = np.nan_to_num(sample["time"].to_numpy())
        source = sample["source"].to_numpy()
        self._groups = combined(source, sample["behaviour"].to_numpy())
        self._is_grouped = source != NO_HOST
        self.flows, self.days = float(self._weights.sum()), covered_days(sample)
        if target.alerts_per_day and not self.days:
            target = Target.usual()
        self.target = target

    @property
    def size(self) -> float:
        """The sample's days or flows: what the target is an amount for each of."""
        return self.days if self.target.alerts_per_day else self.flows

    @property
    def room(self) -> float:
        """A budget is a ceiling, and some of it is left for what a sample cannot foresee."""
        return round(
            self.target.amount * self.size * (_SPENT if self.target.alerts_per_day else 1), 9
        )

    def cost(self, flagged: Rows) -> float:
        return self.alerts(flagged) if self.target.alerts_per_day else self.flagged(flagged)

    def flagged(self, rows: Rows) -> float:
        return float(self._weights[rows].sum())

    def alerts(self, rows: Rows) -> float:
        """As the detector groups them, or a few more: each source's groups count by themselves."""
        lone, rows = rows[~self._is_grouped[rows]], rows[self._is_grouped[rows]]
        if not len(rows):
            return self.flagged(lone)
        rows = rows[np.lexsort((self._times[rows], self._groups[rows]))]
        times, groups = self._times[rows], self._groups[rows]
        opens = np.concatenate(
            [[True], (groups[1:] != groups[:-1]) | (np.diff(times) > QUIET_SECONDS)]
        )
        periods = np.where(opens, -1, period_number(times - times[opens][opens.cumsum() - 1]))
        begins = np.flatnonzero(opens | (periods != np.roll(periods, 1)))
        return self.flagged(lone) + float(np.minimum.reduceat(self._weights[rows], begins).sum())

    def lowest_cut(self, scores: NDArray[np.float32], room: float) -> float:
        """Coming from above, since flagging everything would merge into a few long groups."""
        order = np.argsort(-scores, kind="stable")
        fitting = _most_that_fit(lambda count: self.cost(order[:count]) <= room, len(order) - 1)
        return _just_above(float(scores[order[fitting]]))

    def above_the_bulk(self, scores: NDArray[np.float32], usual: NDArray[np.bool_]) -> float:
        """A budget of alerts may not be met by flagging many flows: their groups hide attacks."""
        if not (self.target.alerts_per_day and usual.any()):
            return -np.inf
        weights = self._weights[usual]
        share = 1 - _MOST_FLAGGED
        return _just_above(
            float(np.quantile(scores[usual], share, weights=weights, method="inverted_cdf"))
        )

    def vouched_for(self, cost: float) -> float:
        """About the 95% upper bound of the true amount, for a count that is Poisson."""
        bound = (cost + 1 + 2 * math.sqrt(cost + 1)) / self.size
        return bound if self.target.alerts_per_day else min(bound, 1)


def covered_days(sample: pl.DataFrame) -> float:
    """As long as the usual flow's device was watched, so that a rule which goes on for one device
    does not count as time for all."""
    times = sample["time"].to_numpy()
    whole = np.nansum(np.minimum(np.diff(np.sort(times)), _LONGEST_GAP))
    _, flows, spans = spans_of(sample["keys"].to_numpy()[:, DEVICE], times)
    usual = np.quantile(np.nan_to_num(spans), 0.75, weights=flows, method="inverted_cdf")
    return float(min(whole, usual) or whole) / DAY


def _most_that_fit(fits: Callable[[int], bool], most: int) -> int:
    """The count before the first that does not."""
    low = 0
    while low < most and fits(high := min(math.ceil(1.3 * low) + 1, most)):
        low = high
    if low == most:
        return most
    return low + bisect.bisect_left(range(low + 1, high), True, key=lambda count: not fits(count))


def _just_above(score: float) -> float:
    return score + _MARGIN * max(abs(score), 1)
