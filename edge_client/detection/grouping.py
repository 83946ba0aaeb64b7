"""Turns many alerts of one behaviour into a few with counts.

A group's first flow alerts at once. The rest are summed up when its period ends, and each period
is longer than the last, so an attack that goes on is a handful of alerts and then one a day.
"""

import heapq
import itertools
import math
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from edge_client.baseline.activity import DecayingCounts, Floats, FlowClock, Keys, combine_keys
from edge_client.baseline.periods import LONGEST_PERIOD, QUIET_SECONDS, next_period
from edge_client.detection.batches import ScoredBatch
from edge_client.detection.events import Event, timestamp
from shared_models.flows.table import NO_HOST, Rows

_SOURCES_OF_A_TARGET = 5
"""From this many sources of one behaviour on one host, the others share a group."""
_PASSING_SOURCES, _BUSY_SOURCES = 5, 10
"""Groups of one behaviour for sources that are about as busy. Further ones share a group."""
_BUSIER = 8
_MOST_GROUPS, _MOST_ENDED = 5000, 2000
_SHORT_PAUSE, _DAILY_RETURN, _RETURNS_OF_A_HABIT = 8 * 3600, 30 * 3600, 2
_MOST_DISTINCT = 100_000
"""Hosts and ports remembered, in all groups. Past it, their counts stop growing."""
_HOSTS_NAMED = 5

Kind = tuple[str | None, int]
"""The class, or None for flows that are only novel; and the behaviour."""


class _Key(NamedTuple):
    kind: Kind
    by: str
    host: str | None


@dataclass
class _Draft:
    """An event to be written for a row of the batch at hand."""

    row: int
    event: Event = field(default_factory=dict)


@dataclass
class _Tally:
    """The flows of one period that raised no alert of their own."""

    example: _Draft
    by: str
    first: float
    last: float = -math.inf
    count: int = 0
    sources: dict[str, None] = field(default_factory=dict)
    destinations: dict[str | None, None] = field(default_factory=dict)
    ports: dict[int | None, None] = field(default_factory=dict)

    def size(self) -> int:
        return len(self.sources) + len(self.destinations) + len(self.ports)

    def summary(self) -> Event:
        event = self.example.event
        group = {
            "by": self.by,
            "first": timestamp(self.first),
            "last": timestamp(self.last),
            "sources": len(self.sources),
            "destinations": len(self.destinations),
            "destination_ports": len(self.ports),
            "some_sources": list(itertools.islice(self.sources, _HOSTS_NAMED)),
            "some_destinations": list(itertools.islice(self.destinations, _HOSTS_NAMED)),
        }
        return event | {"fedids": event["fedids"] | {"count": self.count, "group": group}}


@dataclass
class _Group:
    period: float
    until: float
    seen: float
    quiet: float
    """This long after it was last seen, it ends."""
    quotas: tuple[Hashable, ...]
    """That it takes a place in."""
    returns: int
    """How often in a row it has ended and come back."""
    owner: int | None = None
    tally: _Tally | None = None

    @property
    def due(self) -> float:
        return min(self.until, self.seen + self.quiet)


class Grouper:
    """Times are on the log's own clock. It outlasts a change of model."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._groups: dict[_Key, _Group] = {}
        self._own: dict[int, _Group] = {}
        """A short cut to a source's own group, by the hash of its flows' source and kind."""
        self._agenda: list[tuple[float, int, _Key]] = []
        self._numbers = itertools.count()
        self._ended: dict[_Key, tuple[float, int]] = {}
        """When each of the latest groups to end was last seen, and its returns."""
        self._taken: Counter[Hashable] = Counter()
        self._clock, self._moved_at = FlowClock(), time.monotonic()
        self._flagged, self._contacts, self._spread = (DecayingCounts(3600) for _ in range(3))

    def add(
        self,
        scored: ScoredBatch,
        classes: Sequence[str],
        write: Callable[[ScoredBatch, Rows], list[Event]],
    ) -> list[Event]:
        """The events that these flows give, in order."""
        rows, before = np.flatnonzero(scored.is_attack | scored.is_novel), self._clock.now
        times = scored.flows.metadata["time"].to_numpy()
        times = np.where(np.isnan(times), time.time(), times) if np.isnan(times).all() else times
        clock = self._clock.advance(times)[rows]
        if self._clock.now > before:
            self._moved_at = time.monotonic()
        moments = np.where(np.isnan(times), np.nanmax(times), times)[rows]
        metadata = scored.flows.metadata["source", "behaviour", "src_ip", "dest_ip", "dest_port"][
            rows
        ]
        predicted = np.where(scored.is_attack, scored.predictions.predicted, -1)[rows]
        sources, behaviours = metadata["source"].to_numpy(), metadata["behaviour"].to_numpy()
        names = [*classes, None]
        owners = combine_keys(
            sources, behaviours, np.array([hash(name) for name in names])[predicted]
        )
        contacts = combine_keys(owners, metadata["dest_ip", "dest_port"].hash_rows().to_numpy())
        levels = self._levels(owners, contacts, clock)
        # Flows that differ only in their time come in runs, which are counted in one step.
        begins = np.flatnonzero(np.diff(contacts, prepend=contacts[:1] + np.uint64(1)))
        runs = zip(
            begins.tolist(),
            [*begins[1:].tolist(), len(rows)],
            *(a[begins].tolist() for a in (owners, predicted, behaviours, sources != NO_HOST)),
            *(column.to_list() for column in metadata["src_ip", "dest_ip", "dest_port"][begins]),
            strict=False,
        )
        clock_at, moment_at = clock.tolist(), moments.tolist()
        drafts: list[_Draft] = []
        due: list[_Draft | _Tally] = []
        has_room = sum(tally.size() for tally in self._tallies()) < _MOST_DISTINCT
        soonest, own = self._soonest(), self._own
        shared: dict[tuple[int, int, str | None], _Group] = {}  # a short cut for forged sources
        for at, end, owner, number, behaviour, has_source, source, destination, port in runs:
            while at < end:
                if (now := clock_at[at]) >= soonest:
                    due += self._expire(now)
                    soonest = self._soonest()
                    shared.clear()
                group = own.get(owner)
                if group is None and has_source and not levels[at]:
                    group = shared.get((number, behaviour, destination))
                if group is None or (tally := group.tally) is None:
                    key, quotas = self._key(
                        (names[number], behaviour), source, destination, levels[at]
                    )
                    if not has_source or (group := self._groups.get(key)) is None:
                        if has_source and self._seconds:
                            self._open(key, quotas, now, owner)
                            soonest = self._soonest()
                            shared.clear()
                        drafts.append(_Draft(int(rows[at])))
                        due.append(drafts[-1])
                        at += 1
                        continue
                    if (tally := group.tally) is None:
                        drafts.append(_Draft(int(rows[at])))
                        tally = group.tally = _Tally(drafts[-1], key.by, moment_at[at])
                    if key.by != "source" and not levels[at]:
                        shared[number, behaviour, destination] = group
                # A source in a shared group may earn its own with any flow.
                stop = bisect_left(clock_at, soonest, at + 1, end) if owner in own else at + 1
                group.seen = clock_at[stop - 1]
                tally.count += stop - at
                tally.last = max(tally.last, *moment_at[at:stop])
                if has_room:
                    tally.sources[source] = tally.destinations[destination] = tally.ports[port] = (
                        None
                    )
                at = stop
        due += self._expire(self._clock.now)
        wanted = np.array([draft.row for draft in drafts], np.int64)
        for draft, event in zip(drafts, write(scored, wanted), strict=True):
            draft.event = event
        return [item.summary() if isinstance(item, _Tally) else item.event for item in due]

    def tick(self) -> list[Event]:
        """For a live log, whose own clock stands still while it is quiet."""
        now = self._clock.now + time.monotonic() - self._moved_at
        return [tally.summary() for tally in self._expire(now)]

    def pending_summaries(self) -> list[Event]:
        """The summaries of the periods under way."""
        return [tally.summary() for tally in self._tallies()]

    def flush(self) -> list[Event]:
        """Gives what is owed now, rather than when the periods end."""
        owed = self.pending_summaries()
        for group in self._groups.values():
            group.tally = None
        return owed

    def _tallies(self) -> list[_Tally]:
        return [group.tally for group in self._groups.values() if group.tally]

    def _levels(self, sources: Keys, contacts: Keys, clock: Floats) -> list[int]:
        """How busy each flow's source is with such flows: by their number, and by their targets.

        So one real scanner stands out of any number of forged sources. It matters only until the
        source has a group of its own.
        """
        lone = ~np.isin(sources, np.fromiter(self._own, np.uint64, len(self._own)))
        flows = self._flagged.add(sources, clock, lone)
        targets = self._spread.add(sources, clock, self._contacts.add(contacts, clock, lone) < 1.05)
        by_flows, by_targets = (
            np.log(np.maximum(n, 1)) // np.log(_BUSIER) for n in (flows, targets)
        )
        levels: list[int] = (by_flows + 100 * by_targets).astype(np.int64).tolist()
        return levels

    def _key(
        self, kind: Kind, source: str, destination: str | None, level: int
    ) -> tuple[_Key, tuple[Hashable, ...]]:
        """By source, unless such sources are many, as in a flood with forged addresses."""
        if (key := _Key(kind, "source", source)) in self._groups:
            return key, ()
        of_level, on_target = (kind, level), (kind, level, destination)
        crowds = _Key(kind, "destination", destination), _Key(kind, "class", None)
        if self._taken[on_target] >= _SOURCES_OF_A_TARGET:
            return crowds[0], ()
        crowd = next(filter(self._groups.__contains__, crowds), None)
        most = _BUSY_SOURCES if level else 0 if crowd else _PASSING_SOURCES
        if self._taken[of_level] < most and len(self._groups) < _MOST_GROUPS:
            return key, (of_level, on_target)
        return crowd or crowds[1], ()

    def _open(self, key: _Key, quotas: tuple[Hashable, ...], now: float, owner: int) -> None:
        # What came back after a pause will do so again, and should not alert each time.
        seen, returns = self._ended.pop(key, (-math.inf, 0))
        pause, period = now - seen, self._seconds
        returns = returns + 1 if pause < _DAILY_RETURN else 0
        quiet = max(QUIET_SECONDS, period, 1.5 * pause if pause < _SHORT_PAUSE else 0)
        if returns >= _RETURNS_OF_A_HABIT:
            period, quiet = LONGEST_PERIOD, _DAILY_RETURN
        group = self._groups[key] = _Group(period, now + period, now, quiet, quotas, returns)
        self._taken.update(quotas)
        if key.by == "source":
            self._own[owner], group.owner = group, owner
        heapq.heappush(self._agenda, (group.due, next(self._numbers), key))

    def _soonest(self) -> float:
        return self._agenda[0][0] if self._agenda else math.inf

    def _expire(self, now: float) -> list[_Tally]:
        ended = []
        while self._soonest() <= now:
            key = heapq.heappop(self._agenda)[2]
            group = self._groups[key]
            if group.due <= now and group.tally:
                ended.append(group.tally)
                group.tally = None
            if now >= group.seen + group.quiet:
                self._close(key)
                continue
            while group.until <= now:
                group.period = next_period(group.period)
                group.until += group.period
            heapq.heappush(self._agenda, (group.due, next(self._numbers), key))
        return ended

    def _close(self, key: _Key) -> None:
        group = self._groups.pop(key)
        if group.owner is not None:
            self._own.pop(group.owner, None)
        for quota in group.quotas:
            self._taken[quota] -= 1
            if not self._taken[quota]:
                del self._taken[quota]
        self._ended[key] = group.seen, group.returns
        if len(self._ended) > _MOST_ENDED:
            del self._ended[next(iter(self._ended))]
