"""Turns many alerts of one kind into a few with counts.

A group's first flow alerts at once. The rest are summed up when its period ends, and each period
is twice the last, so a long attack stays a handful of alerts. A quiet period ends the group.
"""

import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np

from edge_client.detection.events import Event, timestamp
from edge_client.detection.flows import Scored
from shared_models.flows.table import Rows

_LONGEST_PERIOD = 3600
_SOURCES_OF_A_TARGET = 5
"""From this many sources of one class on one host, the others share a group."""
_GROUPS_OF_A_CLASS = 100
_MOST_DISTINCT = 150_000
"""Hosts and ports remembered, in all groups. Past it, their counts stop growing."""
_HOSTS_NAMED = 5
_NOVEL = -1


class _Key(NamedTuple):
    kind: int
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
            "some_sources": list(islice(self.sources, _HOSTS_NAMED)),
            "some_destinations": list(islice(self.destinations, _HOSTS_NAMED)),
        }
        return event | {"fedids": event["fedids"] | {"count": self.count, "group": group}}


@dataclass
class _Group:
    period: float
    until: float
    """By the flows' clock."""
    until_by_ours: float
    target: tuple[int, str | None]
    tally: _Tally | None = None


class Grouper:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._groups: dict[_Key, _Group] = {}
        self._of_kind: Counter[int] = Counter()
        self._on_target: Counter[tuple[int, str | None]] = Counter()
        self._clock, self._soonest = -math.inf, math.inf

    def add(self, scored: Scored, write: Callable[[Scored, Rows], list[Event]]) -> list[Event]:
        """The events that these flows give, in order."""
        rows = np.flatnonzero(scored.is_attack | scored.is_novel)
        times = scored.flows.facts["time"].to_numpy()
        times = np.where(np.isnan(times), time.time(), times) if np.isnan(times).all() else times
        clock = np.fmax(np.fmax.accumulate(times), self._clock)
        facts = scored.flows.facts["src_ip", "dest_ip", "dest_port"][rows]
        kinds = np.where(scored.is_attack, scored.verdicts.predicted, _NOVEL)[rows]
        moments = np.where(np.isnan(times), np.fmax(clock, 0), times)[rows]
        drafts: list[_Draft] = []
        due: list[_Draft | _Tally] = []
        tallies: dict[tuple[int, str], _Tally] = {}  # a short cut, for the usual case
        has_room = sum(tally.size() for tally in self._tallies()) < _MOST_DISTINCT
        for row, kind, now, moment, source, destination, port in zip(
            *(array.tolist() for array in (rows, kinds, clock[rows], moments)),
            *(column.to_list() for column in facts),
            strict=True,
        ):
            if now >= self._soonest:
                due += self._expire(now)
                tallies.clear()
            if (tally := tallies.get((kind, source))) is None:
                key = self._key(kind, source, destination) if source and self._seconds else None
                if key is None or (group := self._groups.get(key)) is None:
                    if key:
                        self._open(key, max(now, moment), destination)
                    drafts.append(_Draft(row))
                    due.append(drafts[-1])
                    continue
                if (tally := group.tally) is None:
                    drafts.append(_Draft(row))
                    tally = group.tally = _Tally(drafts[-1], key.by, moment)
                if key.by == "source":
                    tallies[kind, source] = tally
            tally.count += 1
            if moment > tally.last:
                tally.last = moment
            if has_room:
                tally.sources[source] = tally.destinations[destination] = tally.ports[port] = None
        self._clock = float(clock[-1])
        due += self._expire(self._clock) if self._clock >= self._soonest else []
        wanted = np.array([draft.row for draft in drafts], np.int64)
        for draft, event in zip(drafts, write(scored, wanted), strict=True):
            draft.event = event
        return [item.summary() if isinstance(item, _Tally) else item.event for item in due]

    def tick(self) -> list[Event]:
        """For a live log, whose own clock stands still while it is quiet."""
        return [tally.summary() for tally in self._expire(self._clock, time.monotonic())]

    def owed(self) -> list[Event]:
        """The summaries of the periods under way."""
        return [tally.summary() for tally in self._tallies()]

    def _tallies(self) -> list[_Tally]:
        return [group.tally for group in self._groups.values() if group.tally]

    def _key(self, kind: int, source: str, destination: str | None) -> _Key:
        """By source, unless sources are many, as in a flood with forged addresses."""
        if (key := _Key(kind, "source", source)) in self._groups:
            return key
        if self._on_target[kind, destination] >= _SOURCES_OF_A_TARGET:
            key = _Key(kind, "destination", destination)
        has_room = key in self._groups or self._of_kind[kind] < _GROUPS_OF_A_CLASS
        return key if has_room else _Key(kind, "class", None)

    def _open(self, key: _Key, now: float, destination: str | None) -> None:
        period, target = self._seconds, (key.kind, destination)
        self._groups[key] = _Group(period, now + period, time.monotonic() + period, target)
        self._soonest = min(self._soonest, now + period)
        self._of_kind[key.kind] += 1
        self._on_target[target] += _weight(key)

    def _expire(self, now: float, by_ours: float = -math.inf) -> list[_Tally]:
        ended = []
        for key, group in list(self._groups.items()):
            if now < group.until and by_ours < group.until_by_ours:
                continue
            tally, group.tally = group.tally, None
            ended += [tally] if tally else []
            group.period = max(min(2 * group.period, _LONGEST_PERIOD), group.period)
            group.until = min(group.until, now) + group.period
            group.until_by_ours = time.monotonic() + group.period
            if tally is None or now >= group.until:
                del self._groups[key]
                self._of_kind[key.kind] -= 1
                self._on_target[group.target] -= _weight(key)
                if not self._on_target[group.target]:
                    del self._on_target[group.target]
        self._soonest = min((group.until for group in self._groups.values()), default=math.inf)
        return ended


def _weight(key: _Key) -> int:
    """A destination's own group takes its further sources for as long as it lasts."""
    return _SOURCES_OF_A_TARGET if key.by == "destination" else 1
