"""Cuts a selection into windows of consecutive flows.

A window lies inside one selection and one stretch, so it never crosses a file, an edge or a split.
A row that is not in time order is always a window of its own. That keeps a network from learning
the order of a shuffled or sorted file.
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
"""A time window with more flows is split, since a graph's cost is quadratic in its flows."""


class Windows(NamedTuple):
    """Windows of one length. Each flow is *scored* by the first window that holds it."""

    length: int
    starts: Rows
    context: NDArray[np.int16]
    """For each window, the number of its leading flows that an earlier window has scored."""

    def positions(self) -> Rows:
        """Return the positions of the flows, with one row for each window."""
        return self.starts[:, None] + np.arange(self.length)

    def scored(self) -> NDArray[np.bool_]:
        """Mark the flows that each window scores, in the shape of `positions`."""
        return np.arange(self.length) >= self.context[:, None]

    def take(self, which: Rows | slice | NDArray[np.bool_]) -> "Windows":
        return Windows(self.length, self.starts[which], self.context[which])

    def in_parts(self, most_flows: int) -> Iterator["Windows"]:
        """Split into parts of about equal size, so that none is a small remainder."""
        count = len(self.starts)
        parts = -(-count // max(most_flows // self.length, 1))
        for part in range(parts):
            yield self.take(slice(count * part // parts, count * (part + 1) // parts))


def cut_windows(flows: Selection, settings: WindowSettings) -> list[Windows]:
    """Return all windows, grouped by length so that a batch needs no padding."""
    if not settings.spans_flows or len(flows) == 0:
        return [_single_flows(np.arange(len(flows)))]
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
            starts, stops = _bounds_by_count(end - first, settings.flows, settings.stride)
        else:
            # A sensor logs a flow when it ends, so times may step back a little.
            elapsed = np.maximum.accumulate(clock[first:end]) - clock[first]
            starts, stops = _bounds_by_time(elapsed, settings.seconds, settings.stride_seconds)
        context = np.maximum(np.concatenate([[0], stops[:-1]]) - starts, 0)
        spans.append(np.column_stack([first + starts, stops - starts, context]))
    starts, lengths, context = np.concatenate(spans).T
    groups = [
        Windows(int(length), starts[lengths == length], context[lengths == length].astype(np.int16))
        for length in np.unique(lengths)
    ]
    return [*groups, _single_flows(np.flatnonzero(stretch == NO_STRETCH))]


class RunningWindows:
    """Cuts the same windows from a log that arrives in batches. Positions count from its start."""

    def __init__(self, settings: WindowSettings) -> None:
        self._settings = settings
        self.first = 0
        """The position of the earliest flow that a future window can hold."""
        self.scored = 0
        self._clock = np.empty(0)
        self._origin = np.nan

    def add(self, times: NDArray[np.float64]) -> None:
        self._clock = np.fmax.accumulate(np.concatenate([self._clock, times]))
        if np.isnan(self._origin) and len(known := times[~np.isnan(times)]):
            self._origin = known[0]

    def take_ready(self, *, flush: bool) -> list[Windows]:
        """Return the new windows in order. The last may still change, so it waits for ``flush``."""
        settings, count = self._settings, len(self._clock)
        if self.scored == self.first + count:
            return []
        if settings.mode == "seconds":
            elapsed = np.nan_to_num(self._clock - self._origin)
            starts, stops = _bounds_by_time(elapsed, settings.seconds, settings.stride_seconds)
        else:
            starts, stops = _bounds_by_count(count, settings.flows, settings.stride)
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


def _single_flows(positions: Rows) -> Windows:
    return Windows(1, positions, np.zeros(len(positions), np.int16))


def _bounds_by_count(flows: int, length: int, stride: int) -> tuple[Rows, Rows]:
    """Return the starts and stops.

    The last window ends at the last flow, so it may overlap more.
    """
    last = max(flows - length, 0)
    starts = np.append(np.arange(0, last, stride), last)
    return starts, np.minimum(starts + length, flows)


def _bounds_by_time(
    elapsed: NDArray[np.float64], seconds: float, stride: float
) -> tuple[Rows, Rows]:
    # A window is made only if it is the first to hold some flow, so idle periods have none.
    first_window = np.maximum(np.floor((elapsed - seconds) / stride) + 1, 0)
    window_numbers, first_scored = np.unique(first_window, return_index=True)
    stops = np.append(first_scored[1:], len(elapsed))
    starts = np.minimum(np.searchsorted(elapsed, window_numbers * stride), first_scored)
    starts = np.maximum(starts, first_scored - LONGEST_WINDOW // 2)
    pieces = []
    for start, scored, stop in zip(starts, first_scored, stops, strict=True):
        piece_starts, piece_stops = _bounds_by_count(
            stop - start, LONGEST_WINDOW, LONGEST_WINDOW // 2
        )
        new = start + piece_stops > scored
        pieces.append(start + np.stack([piece_starts[new], piece_stops[new]]))
    starts, stops = np.concatenate(pieces, axis=1)
    return starts, stops
