"""Cuts a selection into windows of consecutive flows.

A window lies inside one selection and one stretch of time order, so it never crosses a file,
an edge or a split. A row with no time order is a window of its own, whatever the settings:
that is what keeps a network from learning the order of a shuffled or sorted file.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shared_models.config.settings import WindowSettings
from shared_models.flows.selection import Selection
from shared_models.flows.splits import clock_of
from shared_models.flows.table import NO_STRETCH, Rows
from shared_models.util.errors import InputError

LONGEST_WINDOW = 1000
"""A graph costs the square of its flows, so a busier stretch of seconds is cut into pieces."""


class Windows(NamedTuple):
    """Windows of one length. Each flow is *scored* by the first window that holds it."""

    length: int
    starts: Rows
    context: NDArray[np.int16]
    """How many of a window's first flows an earlier window has scored."""

    def positions(self) -> Rows:
        """Windows by flows."""
        return self.starts[:, None] + np.arange(self.length)

    def scored(self) -> NDArray[np.bool_]:
        return np.arange(self.length) >= self.context[:, None]

    def take(self, which: Rows | slice | NDArray[np.bool_]) -> "Windows":
        return Windows(self.length, self.starts[which], self.context[which])

    def in_parts(self, most_flows: int) -> Iterator["Windows"]:
        """Parts of about one size, so that none is a small remainder."""
        count = len(self.starts)
        parts = -(-count // max(most_flows // self.length, 1))
        for part in range(parts):
            yield self.take(slice(count * part // parts, count * (part + 1) // parts))


def cut_windows(flows: Selection, settings: WindowSettings) -> list[Windows]:
    """All windows, grouped by length, so that a batch needs no padding."""
    if not settings.spans_flows or len(flows) == 0:
        return [_singles(np.arange(len(flows)))]
    stretch = flows.stretch
    clock = None
    if settings.mode == "seconds" and (stretch != NO_STRETCH).any():
        if flows.table.time is None:
            raise InputError("windows of seconds need times, and these flows have none")
        clock = clock_of(flows)
    spans = [np.empty((0, 3), np.int64)]
    for first, end in pairwise([0, *(np.flatnonzero(np.diff(stretch)) + 1), len(flows)]):
        if stretch[first] == NO_STRETCH:
            continue
        if clock is None:
            starts, stops = _by_count(end - first, settings.flows, settings.stride)
        else:
            # A sensor logs a flow when it ends, so times may step back a little.
            elapsed = np.maximum.accumulate(clock[first:end]) - clock[first]
            starts, stops = _by_time(elapsed, settings.seconds, settings.stride_seconds)
        context = np.maximum(np.concatenate([[0], stops[:-1]]) - starts, 0)
        spans.append(np.column_stack([first + starts, stops - starts, context]))
    starts, lengths, context = np.concatenate(spans).T
    groups = [
        Windows(int(length), starts[lengths == length], context[lengths == length].astype(np.int16))
        for length in np.unique(lengths)
    ]
    return [*groups, _singles(np.flatnonzero(stretch == NO_STRETCH))]


class RunningWindows:
    """The same windows for a log that comes in batches. Positions count from the log's top."""

    def __init__(self, settings: WindowSettings) -> None:
        self._settings = settings
        self.first = 0
        """No window to come holds an earlier flow."""
        self.scored = 0
        self._clock = np.empty(0)
        self._origin = np.nan

    def add(self, times: NDArray[np.float64]) -> None:
        self._clock = np.fmax.accumulate(np.concatenate([self._clock, times]))
        if np.isnan(self._origin) and len(known := times[~np.isnan(times)]):
            self._origin = known[0]

    def due(self, *, flush: bool) -> list[Windows]:
        """In order. The last window may yet grow or move, so it waits for a ``flush``."""
        settings, count = self._settings, len(self._clock)
        if self.scored == self.first + count:
            return []
        if settings.mode == "seconds":
            elapsed = np.nan_to_num(self._clock - self._origin)
            starts, stops = _by_time(elapsed, settings.seconds, settings.stride_seconds)
        else:
            starts, stops = _by_count(count, settings.flows, settings.stride)
        starts, stops = starts + self.first, stops + self.first
        if len(starts) > 1:
            self._clock, self.first = self._clock[starts[-2] - self.first :], int(starts[-2])
        new = np.flatnonzero(stops[: None if flush else -1] > self.scored)
        if not len(new):
            return []
        starts, stops = starts[new], stops[new]
        context = (np.append(self.scored, stops[:-1]) - starts).astype(np.int16)
        self.scored, lengths = int(stops[-1]), stops - starts
        runs = pairwise([0, *(np.flatnonzero(np.diff(lengths)) + 1), len(lengths)])
        return [Windows(int(lengths[a]), starts[a:b], context[a:b]) for a, b in runs]


def _singles(positions: Rows) -> Windows:
    return Windows(1, positions, np.zeros(len(positions), np.int16))


def _by_count(flows: int, length: int, stride: int) -> tuple[Rows, Rows]:
    """The last window ends with the flows, and so overlaps more than the others."""
    last = max(flows - length, 0)
    starts = np.append(np.arange(0, last, stride), last)
    return starts, np.minimum(starts + length, flows)


def _by_time(elapsed: NDArray[np.float64], seconds: float, stride: float) -> tuple[Rows, Rows]:
    # Only the first window that holds a flow scores anything, so quiet spells get none.
    first_holder = np.maximum(np.floor((elapsed - seconds) / stride) + 1, 0)
    holders, first_scored = np.unique(first_holder, return_index=True)
    stops = np.append(first_scored[1:], len(elapsed))
    starts = np.minimum(np.searchsorted(elapsed, holders * stride), first_scored)
    starts = np.maximum(starts, first_scored - LONGEST_WINDOW // 2)
    pieces = []
    for start, scored, stop in zip(starts, first_scored, stops, strict=True):
        piece_starts, piece_stops = _by_count(stop - start, LONGEST_WINDOW, LONGEST_WINDOW // 2)
        new = start + piece_stops > scored
        pieces.append(start + np.stack([piece_starts[new], piece_stops[new]]))
    starts, stops = np.concatenate(pieces, axis=1)
    return starts, stops
