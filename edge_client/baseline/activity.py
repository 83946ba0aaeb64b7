"""Counts of each source's recent flows, which reveal scans and beacons that single flows do not."""

import numpy as np
from numpy.typing import NDArray

from shared_models.flows.host_counts import CLOCK_FLOWS, Contacts, steady_clock
from shared_models.flows.table import NO_HOST
from shared_models.util.durations import DAY, HOUR

Keys = NDArray[np.uint64]
Floats = NDArray[np.float64]

COUNT_NAMES = ("recent_flows_to_port", "recent_new_contacts", "recent_unanswered_flows")
_RECENT_SECONDS, _CONTACT_SECONDS = 600, HOUR
_WEEK = 7 * DAY
_SLOT_BITS = 15
_DECAYED = 40
"""After this many time constants, a count has decayed to nothing."""
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def combine_keys(first: NDArray[np.integer], *others: NDArray[np.integer]) -> Keys:
    """Hash each row of these columns into one key."""
    keys = first.astype(np.uint64) * _MULTIPLIER
    for other in others:
        keys = ((keys >> np.uint64(29)) ^ keys ^ other.astype(np.uint64)) * _MULTIPLIER
    return keys


class FlowClock:
    """The seconds since a log's first flow. It never runs backwards, even after a wrong time."""

    def __init__(self) -> None:
        self.now = 0.0
        self._latest = np.empty(0)

    def advance(self, times: Floats) -> Floats:
        """Return the clock's value at each flow. A flow without a time does not move it."""
        known = ~np.isnan(times)
        steps = np.zeros(len(times))
        if count := int(known.sum()):
            both = np.concatenate([self._latest, times[known]])
            steps[known] = np.diff(steady_clock(_remove_jumps(both)), prepend=0)[-count:] / 1e6
            self._latest = both[-CLOCK_FLOWS:]
        clock: Floats = self.now + steps.cumsum()
        self.now = float(clock.max(initial=self.now))
        return clock


def _remove_jumps(times: Floats) -> Floats:
    """Remove large jumps. After a time far in the future, the clock would otherwise stand still
    and no count would decay."""
    steps = np.diff(times, prepend=times[0])
    if np.abs(steps).max() <= DAY:
        return times
    times = np.where(steps > DAY, times - steps, times)  # until the next flow confirms it
    steps = np.diff(times, prepend=times[0])
    continued: Floats = times - np.where(steps < -_WEEK, steps, 0).cumsum()
    return continued


class DecayingCounts:
    """An exponentially decaying count of events for each key, in fixed memory.

    When two keys need the same slot, the busier one keeps it. So a flood from forged addresses
    neither adds to another key's count nor erases a large one.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._keys = np.zeros(1 << _SLOT_BITS, np.uint64)
        self._levels = np.full(1 << _SLOT_BITS, -np.inf)
        """The logarithm of each count plus its time, in time constants. This form needs no
        update as time passes."""

    def add(self, keys: Keys, clock: Floats, counted: NDArray[np.bool_]) -> Floats:
        """Add the ``counted`` events, and return each one's count, including itself.

        The other events get 0. The keys must come from `combine_keys`.
        """
        counts, order = np.zeros(len(keys)), np.flatnonzero(counted)
        if not len(order):
            return counts
        order = order[np.argsort(keys[order], kind="stable")]
        keys, now = keys[order], clock[order] / self._seconds
        begins = np.concatenate([[True], keys[1:] != keys[:-1]])
        distinct, ends = keys[begins], np.roll(begins, -1)
        slots = (distinct >> np.uint64(64 - _SLOT_BITS)).astype(np.intp)
        levels = now.copy()
        earlier = np.where(self._keys[slots] == distinct, self._levels[slots], -np.inf)
        levels[begins] = np.logaddexp(levels[begins], earlier)
        # Each key's levels are shifted far above the last key's, so one running sum serves all.
        offset = begins.cumsum() * (np.ptp(now) + 2 * _DECAYED) - now.min()
        levels = np.logaddexp.accumulate(levels + offset) - offset
        counts[order] = np.exp(levels - now)

        np.maximum.at(self._levels, slots, levels[ends])
        wins = self._levels[slots] == levels[ends]
        self._keys[slots[wins]] = distinct[wins]
        return counts

    def add_and_flag_new(
        self, keys: Keys, clock: Floats, counted: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        """Add events as `add` does, and flag the counted ones whose key has not occurred lately."""
        return counted & (self.add(keys, clock, counted) < 1.05)


class SourceActivity:
    """Counts the recent activity of the sources in one log, batch by batch.

    A flow's counts cover only flows of its own kind, so the other flows of a busy or infected
    device are not blamed.
    """

    def __init__(self) -> None:
        self._clock, self._contacts = FlowClock(), DecayingCounts(_CONTACT_SECONDS)
        self._recent = [DecayingCounts(_RECENT_SECONDS) for _ in COUNT_NAMES]

    def add(self, flows: Contacts, unanswered: NDArray[np.bool_]) -> NDArray[np.float32]:
        """Return a column for each of `COUNT_NAMES`, with NaN for a flow that has no time or
        source."""
        clock = self._clock.advance(flows.time)
        usable = (flows.source != NO_HOST) & ~np.isnan(flows.time)
        source, to_port = combine_keys(flows.source), combine_keys(flows.source, flows.port)
        contacts = combine_keys(to_port, flows.destination)
        is_new = self._contacts.add_and_flag_new(contacts, clock, usable)
        kinds = ((to_port, usable), (source, is_new), (source, usable & unanswered))
        counts = np.empty((len(clock), len(kinds)), np.float32)
        for at, (keys, counted) in enumerate(kinds):
            counts[:, at] = self._recent[at].add(keys, clock, counted)
        counts[~usable] = np.nan
        return counts
