"""What each flow's two hosts did in the recent past: the signal of scans and floods."""

import numpy as np
from numpy.typing import NDArray

from shared_models.errors import InputError
from shared_models.flows.table import NO_HOST, NO_PORT, FlowTable, Rows

HOST_COUNT_NAMES: tuple[str, ...] = (
    "recent_flows_from_source",
    "recent_flows_to_destination",
    "recent_flows_between_hosts",
    "recent_destinations_of_source",
    "recent_ports_of_source",
    "recent_sources_of_destination",
)


def host_counts(table: FlowTable, rows: Rows, seconds: float) -> NDArray[np.float32]:
    """Count, for each of ``rows``, itself and those of ``rows`` less than ``seconds`` before it.

    Of flows with equal times, the earlier row of the table comes first. A flow without a time or
    an address gets NaN and counts for no other.
    """
    if table.time is None or table.source_host is None or table.destination_host is None:
        raise InputError(
            f"per-host counts need addresses and times, which this {table.findings.dataset} "
            "data lacks"
        )
    if not seconds > 0:
        raise InputError(f"per-host counts need a positive number of seconds, not {seconds}")
    time = table.time[rows]
    sources, destinations = table.source_host[rows], table.destination_host[rows]
    usable = np.flatnonzero(~np.isnan(time) & (sources != NO_HOST) & (destinations != NO_HOST))
    by_time = usable[np.lexsort((rows[usable], time[usable]))]
    time = time[by_time]
    expiry = np.maximum(np.searchsorted(time, time + seconds), np.arange(len(time)) + 1)

    source, destination = _numbered(sources[by_time]), _numbered(destinations[by_time])
    ports = table.destination_port
    port = np.full(len(time), NO_PORT) if ports is None else ports[rows[by_time]]
    pair = _pairs(source, destination)
    until_next_of_pair = np.minimum(expiry, _next_equal(pair))
    until_next_of_port = np.minimum(expiry, _next_equal(_pairs(source, _numbered(port))))

    counts = np.full((len(rows), len(HOST_COUNT_NAMES)), np.nan, np.float32)
    # A flow stands for its peer or port until the next one like it does, so each counts once.
    for column, (host, until) in enumerate(
        [
            (source, expiry),
            (destination, expiry),
            (pair, expiry),
            (source, until_next_of_pair),
            (source, until_next_of_port),
            (destination, until_next_of_pair),
        ]
    ):
        counts[by_time, column] = _alive(host, until)
    return counts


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
