"""Keeps an edge's stores of flows and alerts up to date with the logs that it follows.

Lines are stored as the sensor wrote them, so a rule that is added later still labels them.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from edge_client.ingest.live.bookmark import bookmark_file
from edge_client.ingest.live.names import logs_at
from edge_client.recent.segments import RECENT_FOLDER
from edge_client.recent.stores import AlertStore, FlowStore, Store
from edge_client.recent.thinning import thin_stores
from shared_models.config.read_options import ReadOptions
from shared_models.deployment.node_config import EdgeOptions
from shared_models.util.errors import InputError

_POLL_SECONDS = 5
_MAX_CATCH_UP_SECONDS = 30
"""A training run waits at most this long for a backlog to be read."""
_MAX_ALERT_BYTES_AHEAD = 4 << 20
"""This many bytes of alerts may wait for their flows to be read, even in a smaller store."""

_log = logging.getLogger(__name__)


class RecentFlows:
    def __init__(self, state: Path, options: EdgeOptions, stack: ExitStack) -> None:
        """Start following the logs on a thread, which stops when the ``stack`` closes."""
        root, max_bytes = state / RECENT_FOLDER, int(options.keep_megabytes * 1e6)
        self._options = options.read_options
        self._flows = [
            FlowStore(
                log,
                stack.enter_context(bookmark_file(root, log, "flows")),
                max_bytes,
                self._options,
            )
            for log in logs_at(map(Path, options.follow))
        ]
        self._alerts = [
            AlertStore(log, stack.enter_context(bookmark_file(root, log, "alerts")), max_bytes)
            for log in logs_at(map(Path, options.alerts))
        ]
        self._stores: list[Store] = [*self._flows, *self._alerts]
        for store in self._stores:
            stack.callback(store.close)
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._failed: set[Store] = set()
        self._logged: set[Store] = set()
        self._deadline = 0.0
        self.problem: str | None = None
        thread = threading.Thread(target=self._poll, daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(self._stopped.set)

    @contextmanager
    def snapshot(self) -> Iterator[tuple[list[str], list[str]]]:
        """Catch up, and yield the files of flows and of alerts. They do not change in the block."""
        with self._lock:
            self._catch_up(with_repairs=True)
            flows, alerts = (
                [str(path) for store in stores for path in store.segments.paths()]
                for stores in (self._flows, self._alerts)
            )
            yield flows, alerts

    def _poll(self) -> None:
        while not self._stopped.wait(_POLL_SECONDS):
            with self._lock:
                self._catch_up(with_repairs=False)

    def _catch_up(self, *, with_repairs: bool) -> None:
        """Read flows and alerts in step, so that each flow has its label before any is dropped."""
        self._failed.clear()
        self._deadline = time.monotonic() + _MAX_CATCH_UP_SECONDS
        for store in self._stores if with_repairs else ():
            self._try(store, store.repair)
        self._make_room(self._stores)
        busy = list(self._flows)
        while busy and self._has_time():
            behind = min(busy, key=lambda store: store.time)
            if not self._try(behind, behind.read):
                busy.remove(behind)
            for alerts in self._alerts:
                self._read_alerts(alerts, behind.time if busy else math.inf)
            self._make_room(self._stores)
        self._logged &= self._failed
        self.problem = next(self._problems(), None)

    def _read_alerts(self, alerts: AlertStore, until: float) -> None:
        alerts.until = until
        while alerts.time <= until and self._has_time() and self._try(alerts, alerts.read):
            if alerts.segments.size() > _MAX_ALERT_BYTES_AHEAD:
                self._make_room([alerts])

    def _make_room(self, stores: Sequence[Store]) -> None:
        """Thin the stores if one is full. If that fails, new lines stay unread in the log."""

        def thin_if_full(store: Store) -> None:
            if store.segments.is_full():
                thin_stores(self._flows, self._alerts, self._options)

        for store in stores:
            self._try(store, partial(thin_if_full, store))

    def _try(self, store: Store, step: Callable[[], bool | None]) -> bool | None:
        """Run a step on a store. After a failure, the store is skipped until the next catch-up."""
        try:
            return None if store in self._failed else step()
        except (InputError, OSError) as error:
            if store not in self._logged:  # it may quote the log, so the parent is not told
                _log.warning("%s", error)
            self._failed.add(store)
            self._logged.add(store)
            return None

    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline and not self._stopped.is_set()

    def _problems(self) -> Iterator[str]:
        for store in self._stores:
            if store in self._failed:
                yield f"cannot keep up with {store.log}; see its log"
            elif not store.segments.paths() and not store.log.exists():
                yield f"waits for {store.log}, which does not exist yet"


@contextmanager
def snapshot_stores(
    recent: RecentFlows | None, options: EdgeOptions
) -> Iterator[tuple[list[str], ReadOptions]]:
    """Yield the files of stored flows, and read options that label them with the stored alerts.

    The files do not change in the block. An edge that follows no logs has none.
    """
    if recent is None:
        yield [], options.read_options
        return
    with recent.snapshot() as (flows, alerts):
        yield flows, options.read_options.model_copy(update={"alerts": tuple(alerts)})
