"""The periods after which a group of similar alerts is summarised.

The detector groups alerts by these periods, and a budget uses them to predict the number of alerts.
"""

import numpy as np
from numpy.typing import NDArray

from shared_models.util.durations import DAY, HOUR

FIRST_PERIOD, LONGEST_PERIOD = 60, DAY
QUIET_SECONDS = 2 * HOUR
"""A group ends after this long without a flow."""
_GROWTH = 8


def next_period(seconds: float) -> float:
    return min(_GROWTH * seconds, LONGEST_PERIOD)


def period_number(age: NDArray[np.float64]) -> NDArray[np.float64]:
    """The period, from 0, of a flow that comes ``age`` seconds after its group's first."""
    periods: list[float] = [FIRST_PERIOD]
    while periods[-1] < LONGEST_PERIOD:
        periods.append(next_period(periods[-1]))
    ends = np.cumsum(periods[:-1])
    whole_days = np.maximum(age - ends[-1], 0) // LONGEST_PERIOD
    number: NDArray[np.float64] = np.searchsorted(ends, age, side="right") + whole_days
    return number
