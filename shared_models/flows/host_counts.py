"""Features that count the recent flows of each flow's two hosts, which reveal scans and floods."""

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
_MAX_RECENT_FLOWS = 20_000
"""A flow is counted by at most this many later flows, which bounds a detector's work in a flood."""
CLOCK_FLOWS = 1000
"""The number of flows after which `steady_clock` forgets a time that was too far ahead."""
_TICKS_PER_SECOND = 1e6


class Contacts(NamedTuple):
    """The time, host hashes and destination port of each flow."""

    time: NDArray[np.float64]
    source: NDArray[np.uint64]
    destination: NDArray[np.uint64]
    port: NDArray[np.int32]

    def take(self, which: Rows | slice | NDArray[np.bool_]) -> "Contacts":
        return Contacts(
            self.time[which], self.source[which], self.destination[which], self.port[which]
        )

    def followed_by(self, later: "Contacts") -> "Contacts":
        pairs: Iterable[Any] = zip(self, later, strict=True)
        return Contacts(*(np.concatenate(pair) for pair in pairs))

    def usable(self) -> NDArray[np.bool_]:
        """Mark the flows that have a time and both addresses."""
        known: NDArray[np.bool_] = (self.source != NO_HOST) & (self.destination != NO_HOST)
        return known & ~np.isnan(self.time)


def host_counts(table: FlowTable, rows: Rows, seconds: float) -> NDArray[np.float32]:
    """Compute HOST_COUNT_NAMES for ``rows``, over those of them in the preceding ``seconds``.

    A flow counts itself. A file in time order is counted on its own and in its own order, as a
    detector would see it. Other flows are sorted by time first. A flow without a time or an address
    gets NaN, and no other flow counts it.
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
    """Compute the counts within each stretch, as `host_counts` describes."""
    counts = np.full((len(stretches), len(HOST_COUNT_NAMES)), np.nan, np.float32)
    usable = contacts.usable()
    for stretch in np.unique(stretches[usable]):
        order = np.flatnonzero(usable & (stretches == stretch))
        if stretch == NO_STRETCH:
            order = order[np.argsort(contacts.time[order], kind="stable")]
        counts[order] = _count_in_order(contacts.take(order), seconds)[0]
    return counts


def no_contacts_error(dataset: str) -> InputError:
    return InputError(f"per-host counts need addresses and times, which this {dataset} data lacks")


class RunningHostCounts:
    """Computes the same counts as `host_counts` for a log that arrives in batches."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._past: Contacts | None = None

    def add(self, batch: Contacts) -> NDArray[np.float32]:
        counts = np.full((len(batch.time), len(HOST_COUNT_NAMES)), np.nan, np.float32)
        usable = batch.usable()
        if new := int(usable.sum()):
            contacts = batch.take(usable)
            if self._past:
                contacts = self._past.followed_by(contacts)
            all_counts, expired = _count_in_order(contacts, self._seconds)
            counts[usable] = all_counts[-new:]
            self._past = contacts.take(slice(max(expired - CLOCK_FLOWS, 0), None))
        return counts


def steady_clock(time: NDArray[np.float64]) -> Rows:
    """Convert times to elapsed microseconds that never decrease.

    Sensors log a flow when it ends, so the latest start so far is the best estimate of the current
    time. After a wrong time or a clock reset, the result advances again within CLOCK_FLOWS flows.
    """
    ticks = np.rint(time * _TICKS_PER_SECOND).astype(np.int64)
    latest = np.maximum.accumulate(ticks)
    if np.diff(np.flatnonzero(ticks == latest), append=len(ticks)).max() > CLOCK_FLOWS:
        import polars as pl

        latest = pl.Series(ticks).rolling_max(CLOCK_FLOWS, min_samples=1).to_numpy()
    return np.maximum(np.diff(latest, prepend=latest[0]), 0).cumsum()


def _count_in_order(contacts: Contacts, seconds: float) -> tuple[NDArray[np.float32], int]:
    """Return the counts, and how many of the first flows are too old for any future flow."""
    clock, positions = steady_clock(contacts.time), np.arange(len(contacts.time))
    expiry = np.searchsorted(clock, clock + round(min(seconds, 1e10) * _TICKS_PER_SECOND))
    expiry = expiry.clip(positions + 1, positions + _MAX_RECENT_FLOWS)
    source, destination = _dense_ids(contacts.source), _dense_ids(contacts.destination)
    pair = _pair_ids(source, destination)
    # To count each peer or port once, a flow expires when the next one with that value arrives.
    until_next_of_pair = np.minimum(expiry, _next_occurrence(pair))
    until_next_of_port = np.minimum(
        expiry, _next_occurrence(_pair_ids(source, _dense_ids(contacts.port)))
    )
    columns = [
        _count_unexpired(source, expiry),
        _count_unexpired(destination, expiry),
        _count_unexpired(pair, expiry),
        _count_unexpired(source, until_next_of_pair),
        _count_unexpired(source, until_next_of_port),
        _count_unexpired(destination, until_next_of_pair),
    ]
    return np.column_stack(columns).astype(np.float32), int((expiry < len(positions)).sum())


def _dense_ids(values: NDArray[np.integer]) -> Rows:
    return np.unique(values, return_inverse=True)[1]


def _pair_ids(first: Rows, second: Rows) -> Rows:
    return _dense_ids(first * len(first) + second)


def _next_occurrence(values: Rows) -> Rows:
    """Return the position of each value's next occurrence, or the length if there is none."""
    order = np.argsort(values, kind="stable")
    following = np.full(len(values), len(values))
    repeats = values[order[1:]] == values[order[:-1]]
    following[order[:-1][repeats]] = order[1:][repeats]
    return following


def _count_unexpired(host: Rows, until: Rows) -> Rows:
    """For each flow, count its host's flows so far whose ``until`` position lies ahead."""
    offset = host * (len(host) + 1)
    begins = offset + np.arange(len(host))
    order = np.argsort(begins)
    ended = np.searchsorted(np.sort(offset + until), begins[order], side="right")
    counts = np.empty(len(host), np.int64)
    counts[order] = np.arange(1, len(host) + 1) - ended
    return counts
