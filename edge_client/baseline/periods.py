"""When a group of like flows is summed up. The detector groups by it, and a budget counts by it."""

import numpy as np
from numpy.typing import NDArray

FIRST_PERIOD, LONGEST_PERIOD = 60, 86_400
QUIET_SECONDS = 7200
"""This long without a flow ends a group."""
_GROWTH = 8


def next_period(seconds: float) -> float:
    return min(_GROWTH * seconds, LONGEST_PERIOD)


def period_number(age: NDArray[np.float64]) -> NDArray[np.float64]:
    """Of a flow that comes so many seconds after its group's first, from 0."""
    periods: list[float] = [FIRST_PERIOD]
    while periods[-1] < LONGEST_PERIOD:
        periods.append(next_period(periods[-1]))
    ends = np.cumsum(periods[:-1])
    whole_days = np.maximum(age - ends[-1], 0) // LONGEST_PERIOD
    number: NDArray[np.float64] = np.searchsorted(ends, age, side="right") + whole_days
    return number
