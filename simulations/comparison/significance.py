"""Confidence intervals, and tests of whether two rows of a table differ."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy import stats


class Estimate(NamedTuple):
    """A mean over the seeds, with its confidence interval."""

    mean: float
    """The mean of the values."""
    margin: float | None
    """Half the width of Student's 95% confidence interval, or None if there is only one value."""


def estimate(values: Sequence[float | None]) -> Estimate | None:
    known = [value for value in values if value is not None]
    if len(known) < 2:
        return Estimate(known[0], None) if known else None
    return Estimate(fmean(known), float(stats.sem(known) * stats.t.ppf(0.975, len(known) - 1)))


def paired_t_test(differences: Sequence[float]) -> float | None:
    """Return the two-sided p-value.

    It is None if there is only one difference, or if all are equal and not zero.
    """
    if len(differences) < 2:
        return None
    if np.ptp(differences) < 1e-12:
        return None if differences[0] else 1.0
    return float(stats.ttest_1samp(differences, 0).pvalue)


def mcnemar(first: bytes, second: bytes) -> tuple[int, int, float]:
    """Count the rows that only the first and only the second has right, and give the exact p-value.

    Each argument has a bit for each row, which is set if the row was classified correctly.
    """
    a, b = (np.frombuffer(hits, np.uint8) for hits in (first, second))
    wins, losses = (int(np.bitwise_count(only).sum()) for only in (a & ~b, b & ~a))
    return (
        wins,
        losses,
        float(stats.binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0,
    )


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Adjust p-values for multiple comparisons by Holm's method."""
    ranked = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    adjusted: list[float | None] = [None] * len(p_values)
    highest = 0.0
    for rank, (p, index) in enumerate(ranked):
        adjusted[index] = highest = min(max(highest, p * (len(ranked) - rank)), 1)
    return adjusted
