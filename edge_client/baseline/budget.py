"""The false alarms that a sample may raise, and the lowest threshold that stays within them."""

import bisect
import math
from collections.abc import Callable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from edge_client.baseline.activity import combine_keys
from edge_client.baseline.baseline import device_spans
from edge_client.baseline.periods import QUIET_SECONDS, period_number
from edge_client.baseline.points import DEVICE
from edge_client.baseline.target import Target
from shared_models.flows.table import NO_HOST, Rows
from shared_models.util.durations import DAY, HOUR

_LONGEST_GAP = HOUR
"""A longer silence is a break between recordings, and does not count as observed time."""
_MAX_FLAGGED_SHARE, _SHARE_TO_SPEND = 0.01, 0.7
_MARGIN = 1e-3
"""Copies of a flow can score slightly differently, and must fall on one side of a threshold."""


class Budget:
    """A target applied to one sample. Amounts are alerts, or flagged flows if the target is a
    rate."""

    def __init__(self, sample: pl.DataFrame, target: Target) -> None:
        self._weights = sample["weight"].to_numpy().astype(np.float64)
        self._times = np.nan_to_num(sample["time"].to_numpy())
        source = sample["source"].to_numpy()
        self._groups = combine_keys(source, sample["behaviour"].to_numpy())
        self._is_grouped = source != NO_HOST
        self.flows, self.days = float(self._weights.sum()), covered_days(sample)
        if target.alerts_per_day and not self.days:
            target = Target.default()
        self.target = target

    @property
    def size(self) -> float:
        """The sample's size in the target's unit: days for alerts a day, and flows for a rate."""
        return self.days if self.target.alerts_per_day else self.flows

    @property
    def limit(self) -> float:
        """The amount to spend. Some alerts are held in reserve for what the sample does not
        show."""
        return round(
            self.target.amount * self.size * (_SHARE_TO_SPEND if self.target.alerts_per_day else 1),
            9,
        )

    def cost(self, flagged: Rows) -> float:
        return (
            self.count_alerts(flagged) if self.target.alerts_per_day else self.count_flows(flagged)
        )

    def count_flows(self, rows: Rows) -> float:
        return float(self._weights[rows].sum())

    def count_alerts(self, rows: Rows) -> float:
        """The alerts that these rows raise after grouping.

        It can be slightly too high, because it ignores the groups that many sources share.
        """
        ungrouped, rows = rows[~self._is_grouped[rows]], rows[self._is_grouped[rows]]
        if not len(rows):
            return self.count_flows(ungrouped)
        rows = rows[np.lexsort((self._times[rows], self._groups[rows]))]
        times, groups = self._times[rows], self._groups[rows]
        opens = np.concatenate(
            [[True], (groups[1:] != groups[:-1]) | (np.diff(times) > QUIET_SECONDS)]
        )
        periods = np.where(opens, -1, period_number(times - times[opens][opens.cumsum() - 1]))
        begins = np.flatnonzero(opens | (periods != np.roll(periods, 1)))
        return self.count_flows(ungrouped) + float(
            np.minimum.reduceat(self._weights[rows], begins).sum()
        )

    def lowest_threshold(self, scores: NDArray[np.float32], limit: float) -> float:
        """The lowest threshold at which the flagged flows cost at most ``limit``.

        The search goes down from the highest score and stops at the first excess. A far lower
        threshold can look cheap again, because its flows merge into a few long groups.
        """
        order = np.argsort(-scores, kind="stable")
        count = _largest_count(lambda count: self.cost(order[:count]) <= limit, len(order) - 1)
        return _just_above(float(scores[order[count]]))

    def threshold_floor(self, scores: NDArray[np.float32], usual: NDArray[np.bool_]) -> float:
        """A threshold that flags at most 1% of the ``usual`` rows, or -inf if the target is a rate.

        Many flagged flows can fit a budget of alerts once they are grouped, but their groups hide
        attacks.
        """
        if not (self.target.alerts_per_day and usual.any()):
            return -np.inf
        weights = self._weights[usual]
        share = 1 - _MAX_FLAGGED_SHARE
        return _just_above(
            float(np.quantile(scores[usual], share, weights=weights, method="inverted_cdf"))
        )

    def upper_bound(self, cost: float) -> float:
        """An approximate 95% upper bound in the target's unit, taking ``cost`` as a Poisson
        count."""
        bound = (cost + 1 + 2 * math.sqrt(cost + 1)) / self.size
        return bound if self.target.alerts_per_day else min(bound, 1)


def covered_days(sample: pl.DataFrame) -> float:
    """The days for which a typical flow's device was observed.

    So a benign rule that continues for one device does not count as observed time for all of them.
    """
    times = sample["time"].to_numpy()
    whole = np.nansum(np.minimum(np.diff(np.sort(times)), _LONGEST_GAP))
    _, flows, spans = device_spans(sample["keys"].to_numpy()[:, DEVICE], times)
    usual = np.quantile(np.nan_to_num(spans), 0.75, weights=flows, method="inverted_cdf")
    return float(min(whole, usual) or whole) / DAY


def _largest_count(fits: Callable[[int], bool], highest: int) -> int:
    """The count, up to ``highest``, just before the first one that does not fit."""
    low = 0
    while low < highest and fits(high := min(math.ceil(1.3 * low) + 1, highest)):
        low = high
    if low == highest:
        return highest
    return low + bisect.bisect_left(range(low + 1, high), True, key=lambda count: not fits(count))


def _just_above(score: float) -> float:
    return score + _MARGIN * max(abs(score), 1)
