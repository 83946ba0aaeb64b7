"""Serves Prometheus metrics."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.registry import Collector

from shared_models.util.addresses import split_address

_log = logging.getLogger(__name__)


@contextmanager
def serve_metrics(address: str | None, collector: Collector) -> Iterator[None]:
    """Serve metrics at ``address``, if there is one, for the length of the block.

    A program can work without its metrics, so a port that is taken only logs a warning.
    """
    server = None
    if address is not None:
        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(collector)
        host, port = split_address(address)
        try:
            server, _ = start_http_server(port, host, registry)
        except OSError as error:
            _log.warning("no metrics on %s (%s); set another `metrics`", address, error.strerror)
    try:
        yield
    finally:
        if server is not None:
            server.shutdown()
            server.server_close()
