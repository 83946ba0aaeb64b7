"""What each flow's two hosts did in the recent past: the signal of scans and floods."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shared_models.flows.table import NO_HOST, NO_PORT, NO_STRETCH, FlowTable, Rows
from shared_models.util.errors import InputError

HOST_COUNT_NAMES: tuple[str, ...] = (
    "recent_flows_from_source",
    "recent_flows_to_destination",
    "recent_flows_between_hosts",
    "recent_destinations_of_source",
    "recent_ports_of_source",
    "recent_sources_of_destination",
)
_MOST_RECENT = 20_000
"""No flow counts for more later ones than this, which bounds a detector's work in a flood."""
CLOCK_FLOWS = 1000
_TICKS = 1e6


class Contacts(NamedTuple):
    time: NDArray[np.float64]
    source: NDArray[np.uint64]
    destination: NDArray[np.uint64]
    port: NDArray[np.int32]

    def take(self, which: Rows | slice | NDArray[np.bool_]) -> "Contacts":
        return Contacts(
            self.time[which], self.source[which], self.destination[which], self.port[which]
        )

    def then(self, later: "Contacts") -> "Contacts":
        pairs: Iterable[Any] = zip(self, later, strict=True)
        return Contacts(*(np.concatenate(pair) for pair in pairs))

    def usable(self) -> NDArray[np.bool_]:
        known: NDArray[np.bool_] = (self.source != NO_HOST) & (self.destination != NO_HOST)
        return known & ~np.isnan(self.time)


def host_counts(table: FlowTable, rows: Rows, seconds: float) -> NDArray[np.float32]:
    """Count, for each of ``rows``, itself and those of ``rows`` less than ``seconds`` before it.

    A log in time order is counted alone and in its own order, as a detector meets it. Other flows
    are sorted by time. A flow without a time or an address gets NaN and counts for no other.
    """
    if table.time is None or table.source_host is None or table.destination_host is None:
        raise no_contacts_error(table.findings.dataset)
    if not seconds > 0:
        raise InputError(f"per-host counts need a positive number of seconds, not {seconds}")
    ports = table.destination_port
    contacts = Contacts(
        table.time[rows],
        table.source_host[rows],
        table.destination_host[rows],
        np.full(len(rows), NO_PORT, np.int32) if ports is None else ports[rows],
    )
    return count_contacts(contacts, table.stretch[rows], seconds)


def count_contacts(
    contacts: Contacts, stretches: NDArray[np.integer], seconds: float
) -> NDArray[np.float32]:
    counts = np.full((len(stretches), len(HOST_COUNT_NAMES)), np.nan, np.float32)
    usable = contacts.usable()
    for stretch in np.unique(stretches[usable]):
        order = np.flatnonzero(usable & (stretches == stretch))
        if stretch == NO_STRETCH:
            order = order[np.argsort(contacts.time[order], kind="stable")]
        counts[order] = _count(contacts.take(order), seconds)[0]
    return counts


def no_contacts_error(dataset: str) -> InputError:
    return InputError(f"per-host counts need addresses and times, which this {dataset} data lacks")


class RunningHostCounts:
    """The same counts for a log that comes in batches."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._past: Contacts | None = None

    def add(self, batch: Contacts) -> NDArray[np.float32]:
        counts = np.full((len(batch.time), len(HOST_COUNT_NAMES)), np.nan, np.float32)
        usable = batch.usable()
        if new := int(usable.sum()):
            contacts = batch.take(usable)
            if self._past:
                contacts = self._past.then(contacts)
            all_counts, expired = _count(contacts, self._seconds)
            counts[usable] = all_counts[-new:]
            self._past = contacts.take(slice(max(expired - CLOCK_FLOWS, 0), None))
        return counts


def steady_clock(time: NDArray[np.float64]) -> Rows:
    """Microseconds that never run back, and get over a wild time or a reset within a few flows.

    Sensors log a flow when it ends, so the latest start so far is the best guess of the time.
    """
    ticks = np.rint(time * _TICKS).astype(np.int64)
    latest = np.maximum.accumulate(ticks)
    if np.diff(np.flatnonzero(ticks == latest), append=len(ticks)).max() > CLOCK_FLOWS:
        import polars as pl

        latest = pl.Series(ticks).rolling_max(CLOCK_FLOWS, min_samples=1).to_numpy()
    return np.maximum(np.diff(latest, prepend=latest[0]), 0).cumsum()


def _count(contacts: Contacts, seconds: float) -> tuple[NDArray[np.float32], int]:
    """The counts, and how many of the first flows count for no flow that is yet to come."""
    clock, places = steady_clock(contacts.time), np.arange(len(contacts.time))
    expiry = np.searchsorted(clock, clock + round(min(seconds, 1e10) * _TICKS))
    expiry = expiry.clip(places + 1, places + _MOST_RECENT)
    source, destination = _numbered(contacts.source), _numbered(contacts.destination)
    pair = _pairs(source, destination)
    # A flow stands for its peer or port until the next one like it does, so each counts once.
    until_next_of_pair = np.minimum(expiry, _next_equal(pair))
    until_next_of_port = np.minimum(expiry, _next_equal(_pairs(source, _numbered(contacts.port))))
    columns = [
        _alive(source, expiry),
        _alive(destination, expiry),
        _alive(pair, expiry),
        _alive(source, until_next_of_pair),
        _alive(source, until_next_of_port),
        _alive(destination, until_next_of_pair),
    ]
    return np.column_stack(columns).astype(np.float32), int((expiry < len(places)).sum())


def _numbered(values: NDArray[np.integer]) -> Rows:
    return np.unique(values, return_inverse=True)[1]


def _pairs(first: Rows, second: Rows) -> Rows:
    return _numbered(first * len(first) + second)


def _next_equal(values: Rows) -> Rows:
    """The position of each value's next occurrence, or the length."""
    order = np.argsort(values, kind="stable")
    following = np.full(len(values), len(values))
    repeats = values[order[1:]] == values[order[:-1]]
    following[order[:-1][repeats]] = order[1:][repeats]
    return following


def _alive(host: Rows, until: Rows) -> Rows:
    """At each position, how many flows of its host have begun and not reached their ``until``."""
    offset = host * (len(host) + 1)
    begins = offset + np.arange(len(host))
    order = np.argsort(begins)
    ended = np.searchsorted(np.sort(offset + until), begins[order], side="right")
    alive = np.empty(len(host), np.int64)
    alive[order] = np.arange(1, len(host) + 1) - ended
    return alive
