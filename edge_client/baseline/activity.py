"""What each flow's source did lately. Scans and beacons show in this, and not in single flows."""

import numpy as np
from numpy.typing import NDArray

from shared_models.flows.host_counts import CLOCK_FLOWS, Contacts, steady_clock
from shared_models.flows.table import NO_HOST

Keys = NDArray[np.uint64]
Numbers = NDArray[np.float64]

COUNT_NAMES = ("recent_flows_to_port", "recent_new_contacts", "recent_unanswered_flows")
_RECENT_SECONDS, _CONTACT_SECONDS = 600, 3600
_DAY, _WEEK = 86_400, 7 * 86_400
_SLOT_BITS = 15
_FORGOTTEN = 40
"""After this many time constants nothing is left of a count."""
_ODD = np.uint64(0x9E3779B97F4A7C15)


def combined(first: NDArray[np.integer], *others: NDArray[np.integer]) -> Keys:
    """One well-mixed key for each row of these columns."""
    keys = first.astype(np.uint64) * _ODD
    for other in others:
        keys = ((keys >> np.uint64(29)) ^ keys ^ other.astype(np.uint64)) * _ODD
    return keys


class FlowClock:
    """Seconds since a log's first flow. It never runs back, and gets over a wild time."""

    def __init__(self) -> None:
        self.now = 0.0
        self._latest = np.empty(0)

    def advance(self, times: Numbers) -> Numbers:
        """The clock at each of these flows. It stands still for those that have no time."""
        known = ~np.isnan(times)
        steps = np.zeros(len(times))
        if count := int(known.sum()):
            both = np.concatenate([self._latest, times[known]])
            steps[known] = np.diff(steady_clock(_without_leaps(both)), prepend=0)[-count:] / 1e6
            self._latest = both[-CLOCK_FLOWS:]
        clock: Numbers = self.now + steps.cumsum()
        self.now = float(clock.max(initial=self.now))
        return clock


def _without_leaps(times: Numbers) -> Numbers:
    """A clock that waited for the others to catch up with a wrong time would let no count fade."""
    steps = np.diff(times, prepend=times[0])
    if np.abs(steps).max() <= _DAY:
        return times
    times = np.where(steps > _DAY, times - steps, times)  # until the next flow bears it out
    steps = np.diff(times, prepend=times[0])
    continued: Numbers = times - np.where(steps < -_WEEK, steps, 0).cumsum()
    return continued


class DecayingCounts:
    """For each key, its events so far, each of which fades with a time constant.

    Memory is fixed. Of two keys that need one slot the busier stays, so a flood of forged
    addresses neither adds to a count nor wipes out a large one.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._keys = np.zeros(1 << _SLOT_BITS, np.uint64)
        self._levels = np.full(1 << _SLOT_BITS, -np.inf)
        """The log of a count, plus its time in time constants, and so it needs no updating."""

    def add(self, keys: Keys, clock: Numbers, counted: NDArray[np.bool_]) -> Numbers:
        """Each counted event's count, itself included; 0 for the others. Keys are `combined`."""
        counts, order = np.zeros(len(keys)), np.flatnonzero(counted)
        if not len(order):
            return counts
        order = order[np.argsort(keys[order], kind="stable")]
        keys, now = keys[order], clock[order] / self._seconds
        begins = np.concatenate([[True], keys[1:] != keys[:-1]])
        owners, ends = keys[begins], np.roll(begins, -1)
        slots = (owners >> np.uint64(64 - _SLOT_BITS)).astype(np.intp)
        levels = now.copy()
        earlier = np.where(self._keys[slots] == owners, self._levels[slots], -np.inf)
        levels[begins] = np.logaddexp(levels[begins], earlier)
        # Each key is lifted far above the last, so that one running sum serves them all.
        lift = begins.cumsum() * (np.ptp(now) + 2 * _FORGOTTEN) - now.min()
        levels = np.logaddexp.accumulate(levels + lift) - lift
        counts[order] = np.exp(levels - now)

        np.maximum.at(self._levels, slots, levels[ends])
        wins = self._levels[slots] == levels[ends]
        self._keys[slots[wins]] = owners[wins]
        return counts


class SourceActivity:
    """The counts of one log, batch by batch. Each is of flows like the one that it is given to,
    so that a busy or infected device's other flows are not blamed."""

    def __init__(self) -> None:
        self._clock, self._contacts = FlowClock(), DecayingCounts(_CONTACT_SECONDS)
        self._recent = [DecayingCounts(_RECENT_SECONDS) for _ in COUNT_NAMES]

    def add(self, flows: Contacts, unanswered: NDArray[np.bool_]) -> NDArray[np.float32]:
        """Flows by `COUNT_NAMES`; NaN for a flow without a time or a source."""
        clock = self._clock.advance(flows.time)
        usable = (flows.source != NO_HOST) & ~np.isnan(flows.time)
        source, to_port = combined(flows.source), combined(flows.source, flows.port)
        is_new = self._contacts.add(combined(to_port, flows.destination), clock, usable) < 1.05
        kinds = ((to_port, usable), (source, usable & is_new), (source, usable & unanswered))
        counts = np.empty((len(clock), len(kinds)), np.float32)
        for at, (keys, counted) in enumerate(kinds):
            counts[:, at] = self._recent[at].add(keys, clock, counted)
        counts[~usable] = np.nan
        return counts
