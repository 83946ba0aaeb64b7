"""What every running node keeps up: its status, its model, its metrics and its regular tasks."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

from shared_models.deployment.data_loss import recent_data_loss, record_data_loss
from shared_models.deployment.model_store import ModelStore
from shared_models.deployment.node_folder import KEY_FILE, NodeFolder
from shared_models.deployment.problems import Problems
from shared_models.deployment.status import (
    MAX_NUMBER,
    STATUS_FILE,
    NodeStatus,
    read_status,
    truncate,
)
from shared_models.deployment.status_metrics import StatusCollector
from shared_models.model.folder import ModelFiles
from shared_models.util.atomic import write_atomically
from shared_models.util.logs import DATA_LOSS
from shared_models.util.prometheus import serve_metrics

_TICK_SECONDS = 0.25
_RECHECK_SECONDS = 60
_EXPIRY_NOTICE = timedelta(days=30)

_log = logging.getLogger(__name__)


class NodeRuntime:
    """The state that a cloud, gateway or edge shares with its background thread."""

    def __init__(self, folder: NodeFolder) -> None:
        self.folder = folder
        self.name = folder.identity.name
        self.models = ModelStore(folder.state)
        self.last_status = read_status(folder)
        self._problems = Problems()
        self.tasks: list[Callable[[], None]] = [
            self._problems.log_reminders,
            self._recheck_files,
            self.refresh_model,
            self._load_data_loss,
            self._write_status,
        ]
        """These run a few times a second on one thread, so none of them may block."""
        self.gauges: dict[str, tuple[str, float]] = {}
        self.child_statuses: Callable[[], tuple[NodeStatus, ...]] = tuple
        self.on_model_change: Callable[[ModelFiles | None], None] = lambda model: None
        """Is called with the model in use whenever that changes."""
        self.find_model_copy: Callable[[str], ModelFiles | None] = lambda version: None
        """Finds a version elsewhere on this node, to repair the model in use from."""
        self._model: ModelFiles | None = None
        self._model_stamp: object = None
        self._damaged_version: str | None = None
        self._status_fields: dict[str, object] = {}
        self._data_loss: list[str] = []
        self._written_status: NodeStatus | None = None
        self._rechecked_at = time.monotonic()
        self._lock = threading.RLock()
        self._set_model(self.models.current())

    def update_status(self, **fields: object) -> None:
        with self._lock:
            self._status_fields = self._status_fields | fields

    def set_problem(self, topic: str, text: str | None, *, once: bool = False) -> None:
        """Show a problem in the status, until its topic is set to None.

        It is logged now, and again each minute unless ``once`` is set.
        """
        self._problems.set(topic, text, once=once)

    def status(self) -> NodeStatus:
        children = self.child_statuses()
        problem = truncate("; ".join([*self._problems.texts(), *self._data_loss]))
        rows = min(sum(child.rows or 0 for child in children if child.connected), MAX_NUMBER)
        return NodeStatus(name=self.name, role=self.folder.identity.role, connected=True).replace(
            **{"rows": rows, "problem": problem, "children": children} | self._status_fields
        )

    def install(self, model: ModelFiles) -> None:
        try:
            self.models.install(model)
        except OSError as error:
            self.set_problem("disk", f"cannot store the model: {error.strerror}")
            raise
        self.set_problem("disk", None)
        self.refresh_model(force=True)
        if self._status_fields["model"] == model.version:
            _log.info("model %s is in place", model.version)

    def refresh_model(self, *, force: bool = False) -> None:
        """Reload the model if its files have changed, as after `fedids rollback` or disk damage."""
        with self._lock:
            if (stamp := self.models.change_stamp()) != self._model_stamp or force:
                self._model_stamp, version = stamp, self.models.current_version()
                model = self.models.current()
                if model is None and version is not None:
                    model = self._repair_model(version)
                self._set_model(model)

    def _repair_model(self, version: str) -> ModelFiles | None:
        """Restore a damaged model from memory or from another copy on this node.

        If there is no copy, the status shows no model, and so the parent sends it again.
        """
        is_in_memory = self._model is not None and self._model.version == version
        if copy := self._model if is_in_memory else self.find_model_copy(version):
            with suppress(OSError):
                self.models.repair(copy)
                DATA_LOSS.warning("model %s was damaged, and is restored from a copy", version)
                return copy
        if self._damaged_version != version:
            self._damaged_version = version
            DATA_LOSS.warning("model %s was damaged, and this node had no copy of it", version)
        return None

    def _set_model(self, model: ModelFiles | None) -> None:
        self._model, declined = model, self.models.declined_version()
        self.update_status(model=model and model.version, declined=declined)
        self.set_problem(
            "rollback", declined and f"is rolled back from model {declined}", once=True
        )
        self.on_model_change(model)

    def _load_data_loss(self) -> None:
        self._data_loss = [
            f"on {datetime.fromtimestamp(at, UTC):%Y-%m-%d}: {text}"
            for text, at in recent_data_loss(self.folder.state).items()
        ]

    @contextmanager
    def run(self, metrics: str | None) -> Iterator[None]:
        """Lock the node's folder, serve its metrics and run its tasks until the block ends."""
        self._check_credentials()
        stopped = threading.Event()
        thread = threading.Thread(target=self._run_tasks, args=(stopped,), daemon=True)
        with (
            self.folder.lock(),
            record_data_loss(self.folder.state),
            serve_metrics(metrics, StatusCollector(self.status, self.gauges)),
        ):
            self.refresh_model()
            thread.start()
            try:
                yield
            finally:
                stopped.set()
                thread.join()
                self._written_status = None  # the file's time is when the node was last seen
                self._write_status()

    def _run_tasks(self, stopped: threading.Event) -> None:
        while not stopped.wait(_TICK_SECONDS):
            for task in list(self.tasks):
                try:
                    task()
                except Exception:  # the other tasks must go on
                    _log.exception("a regular task failed")

    def _recheck_files(self) -> None:
        if (now := time.monotonic()) - self._rechecked_at >= _RECHECK_SECONDS:
            self._rechecked_at = now
            self.refresh_model(force=True)  # a failing disk damages files but keeps their times
            with suppress(ValueError, OSError):  # the certificate may be half copied
                self._check_expiry(NodeFolder(self.folder.path))

    def _check_credentials(self) -> None:
        self._check_expiry(self.folder)
        key = self.folder.path / KEY_FILE
        if key.exists() and key.stat().st_mode & 0o077:
            _log.warning("other users can read %s; run chmod 600 on it", key)

    def _check_expiry(self, folder: NodeFolder) -> None:
        until = folder.identity.valid_until
        text = "When the node's certificate expires."
        self.gauges["certificate_expiry_timestamp_seconds"] = (text, until.timestamp())
        is_soon = timedelta() < until - datetime.now(UTC) < _EXPIRY_NOTICE
        notice = f"its certificate expires on {until:%Y-%m-%d}; run `fedids provision` again"
        self.set_problem("expiry", notice if is_soon else None, once=True)

    def _write_status(self) -> None:
        status = self.status()
        if status != self._written_status:
            with suppress(OSError):  # on a full disk the parent and the metrics still show it
                write_atomically(self.folder.state / STATUS_FILE, status.model_dump_json())
                self._written_status = status
