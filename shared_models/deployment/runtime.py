"""The housekeeping of a running node: its status, its metrics and its regular tasks."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

from shared_models.deployment.losses import recent_losses, record_losses
from shared_models.deployment.model_store import ModelStore
from shared_models.deployment.node_folder import KEY_FILE, NodeFolder
from shared_models.deployment.status import (
    LARGEST_NUMBER,
    MAX_PROBLEM_LENGTH,
    STATUS_FILE,
    NodeStatus,
    read_status,
)
from shared_models.deployment.status_metrics import StatusCollector
from shared_models.model.folder import ModelFiles
from shared_models.util.atomic import write_atomically
from shared_models.util.logs import LOSSES
from shared_models.util.prometheus import serve_metrics

_TICK_SECONDS = 0.25
_REMIND_SECONDS = 60
_EXPIRY_NOTICE = timedelta(days=30)

_log = logging.getLogger(__name__)


class NodeRuntime:
    def __init__(self, folder: NodeFolder) -> None:
        self.folder = folder
        self.name = folder.identity.name
        self.models = ModelStore(folder.state)
        self.last_status = read_status(folder)
        self.tasks: list[Callable[[], None]] = [
            self._remind,
            self.refresh_model,
            self._look_at_losses,
            self._write_status,
        ]
        """Run a few times a second, on one thread. None may block."""
        self.gauges: dict[str, tuple[str, float]] = {}
        self.child_statuses: Callable[[], tuple[NodeStatus, ...]] = tuple
        self.on_model_change: Callable[[ModelFiles | None], None] = lambda model: None
        """Told of the model in use whenever that changes."""
        self.find_model_copy: Callable[[str], ModelFiles | None] = lambda version: None
        """Finds a version elsewhere on this node, to mend the model in use with."""
        self._model: ModelFiles | None = None
        self._stamp: object = None
        self._damaged: str | None = None
        self._facts: dict[str, object] = {}
        self._problems: dict[str, str] = {}
        self._losses: list[str] = []
        self._said_once: set[str] = set()
        self._said_at: dict[str, float] = {}
        self._written: NodeStatus | None = None
        self._reminded = time.monotonic()
        self._lock = threading.RLock()
        self._take_up(self.models.current())

    def update_status(self, **facts: object) -> None:
        with self._lock:
            self._facts = self._facts | facts

    def set_problem(self, topic: str, text: str | None, *, once: bool = False) -> None:
        """In the status until it is None. Logged now, and each minute unless ``once``."""
        if once:
            self._said_once.add(topic)
        if text is None:
            self._problems.pop(topic, None)
        elif self._problems.get(topic) != text:
            self._problems[topic] = text
            self._said_at[topic] = time.monotonic()
            _log.warning("%s", text)

    def status(self) -> NodeStatus:
        children = self.child_statuses()
        problem = "; ".join([*self._problems.copy().values(), *self._losses])[:MAX_PROBLEM_LENGTH]
        rows = min(sum(child.rows or 0 for child in children if child.connected), LARGEST_NUMBER)
        return NodeStatus(name=self.name, role=self.folder.identity.role, connected=True).replace(
            **{"rows": rows, "problem": problem or None, "children": children} | self._facts
        )

    def install(self, model: ModelFiles) -> None:
        try:
            self.models.install(model)
        except OSError as error:
            self.set_problem("disk", f"cannot store the model: {error.strerror}")
            raise
        self.set_problem("disk", None)
        self.refresh_model(force=True)
        if self._facts["model"] == model.version:
            _log.info("model %s is in place", model.version)

    def refresh_model(self, *, force: bool = False) -> None:
        """`fedids rollback` changes them from another process, and a worn disk damages them."""
        with self._lock:
            if (stamp := self.models.stamp()) != self._stamp or force:
                self._stamp, version = stamp, self.models.current_version()
                model = self.models.current()
                if model is None and version is not None:
                    model = self._mended(version)
                self._take_up(model)

    def _mended(self, version: str) -> ModelFiles | None:
        """From memory or another copy. Failing that the status has no model, so one is sent."""
        is_in_memory = self._model is not None and self._model.version == version
        if copy := self._model if is_in_memory else self.find_model_copy(version):
            with suppress(OSError):
                self.models.mend(copy)
                LOSSES.warning("model %s was damaged, and is restored from a copy", version)
                return copy
        if self._damaged != version:
            self._damaged = version
            LOSSES.warning("model %s was damaged, and this node had no copy of it", version)
        return None

    def _take_up(self, model: ModelFiles | None) -> None:
        self._model, declined = model, self.models.declined_version()
        self.update_status(model=model and model.version, declined=declined)
        self.set_problem(
            "rollback", declined and f"is rolled back from model {declined}", once=True
        )
        self.on_model_change(model)

    def _look_at_losses(self) -> None:
        self._losses = [
            f"on {datetime.fromtimestamp(at, UTC):%Y-%m-%d}: {text}"
            for text, at in recent_losses(self.folder.state).items()
        ]

    @contextmanager
    def run(self, metrics: str | None) -> Iterator[None]:
        self._look_at_credentials()
        stopped = threading.Event()
        ticker = threading.Thread(target=self._tick, args=(stopped,), daemon=True)
        with (
            self.folder.lock(),
            record_losses(self.folder.state),
            serve_metrics(metrics, StatusCollector(self.status, self.gauges)),
        ):
            self.refresh_model()
            ticker.start()
            try:
                yield
            finally:
                stopped.set()
                ticker.join()
                self._written = None  # the file's time is when the node was last seen
                self._write_status()

    def _tick(self, stopped: threading.Event) -> None:
        while not stopped.wait(_TICK_SECONDS):
            for task in list(self.tasks):
                try:
                    task()
                except Exception:  # the other tasks must go on
                    _log.exception("a regular task failed")

    def _remind(self) -> None:
        now = time.monotonic()
        for topic, text in self._problems.copy().items():
            is_due = now - self._said_at.get(topic, now) >= _REMIND_SECONDS
            if is_due and topic not in self._said_once:
                self._said_at[topic] = now
                _log.warning("still: %s", text)
        if now - self._reminded >= _REMIND_SECONDS:
            self._reminded = now
            self.refresh_model(force=True)  # a failing disk changes no file's times
            with suppress(ValueError, OSError):  # files that are being copied show next time
                self._look_at_expiry(NodeFolder(self.folder.path))

    def _look_at_credentials(self) -> None:
        self._look_at_expiry(self.folder)
        key = self.folder.path / KEY_FILE
        if key.exists() and key.stat().st_mode & 0o077:
            _log.warning("other users can read %s; run chmod 600 on it", key)

    def _look_at_expiry(self, folder: NodeFolder) -> None:
        until = folder.identity.valid_until
        text = "When the node's certificate expires."
        self.gauges["certificate_expiry_timestamp_seconds"] = (text, until.timestamp())
        soon = timedelta() < until - datetime.now(UTC) < _EXPIRY_NOTICE
        notice = f"its certificate expires on {until:%Y-%m-%d}; run `fedids provision` again"
        self.set_problem("expiry", notice if soon else None, once=True)

    def _write_status(self) -> None:
        status = self.status()
        if status != self._written:
            with suppress(OSError):  # on a full disk the parent and the metrics still show it
                write_atomically(self.folder.state / STATUS_FILE, status.model_dump_json())
                self._written = status
