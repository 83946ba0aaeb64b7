"""A bounded store of an edge's recent flows, fed from the logs that it follows.

The lines are kept as the sensor wrote them, so a rule that comes later still labels them.
"""

import json
import logging
import os
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import numpy as np

from shared_models.atomic import write_atomically
from shared_models.deployment.node_config import EdgeOptions
from shared_models.errors import InputError
from shared_models.flows.extraction.portable import PORTABLE
from shared_models.flows.live.bookmark import Bookmark, BookmarkFile, bookmark_file
from shared_models.flows.live.chunks import Chunk
from shared_models.flows.live.following import Follower
from shared_models.flows.live.log_reader import LogReader
from shared_models.flows.live.names import Log, logs_at
from shared_models.flows.live.parsing import BadLines
from shared_models.flows.order import attack_flags
from shared_models.flows.table import FlowTable

_SEGMENTS = 16
_ALERT = re.compile(rb'"event_type": *"alert"')
_PINS_FILE = ".pinned.json"
_POLL_SECONDS = 5
_CHUNKS_AT_ONCE = 400

_log = logging.getLogger(__name__)


class _Store:
    """One log's lines, in numbered segments. The oldest go, except a few that hold attacks."""

    def __init__(
        self, log: Log, file: BookmarkFile, most_bytes: int, reader: LogReader | None
    ) -> None:
        """Without a ``reader`` it keeps Suricata's alerts, and otherwise flows."""
        self.log, self._file, self._most_bytes, self._reader = log, file, most_bytes, reader
        self._follower: Follower | None = None
        self._last = (0, 0)

    def segments(self) -> list[Path]:
        return sorted(self._file.folder.glob("*.log"))

    def catch_up(self) -> None:
        """A failure leaves the store as its bookmark has it, so no line is kept twice."""
        follower, self._follower = self._follower or self._resume(), None
        with ExitStack() as on_failure:
            on_failure.callback(follower.close)
            for _ in range(_CHUNKS_AT_ONCE):
                if (chunk := follower.read()) is None:
                    break
                for lines in self._kept(chunk):
                    self._append(lines)
                self._save(follower)
            self._save(follower)
            on_failure.pop_all()
        self._follower = follower

    def pin(self, paths: Iterable[Path]) -> None:
        names = [path.name for path in paths if path.parent == self._file.folder]
        write_atomically(self._file.folder / _PINS_FILE, json.dumps(names[: _SEGMENTS // 2]))

    def close(self) -> None:
        if self._follower:
            self._follower.close()

    def _resume(self) -> Follower:
        found = self._file.read()
        self._last = number, size = found.stored if found else (0, 0)
        for path in self.segments():
            if path > self._path(number):
                path.unlink()
            elif path == self._path(number):
                os.truncate(path, min(size, path.stat().st_size))
        if self._reader:
            self._reader.restart(found.header_bytes if found else b"")
        return Follower(self.log, found.position if found else None)

    def _kept(self, chunk: Chunk) -> Iterator[bytes]:
        if self._reader is None:
            if alerts := list(filter(_ALERT.search, chunk.lines.split(b"\n"))):
                yield b"\n".join(alerts) + b"\n"
            return
        for piece, parsed in self._reader.read(chunk):
            lines = piece.lines.split(b"\n")
            yield b"\n".join([lines[at] for at in parsed.flows.lines - piece.first_line]) + b"\n"

    def _append(self, lines: bytes) -> None:
        header, (number, size) = self._reader.header if self._reader else b"", self._last
        if not (0 < size < self._most_bytes / _SEGMENTS and self._goes_on(number, header, lines)):
            number, lines = number + 1, header + lines
        with self._path(number).open("ab") as file:
            file.write(lines)
            file.flush()
            os.fsync(file.fileno())
            self._last = number, file.tell()

    def _goes_on(self, number: int, header: bytes, lines: bytes) -> bool:
        """Whether the segment has the same fields, or is JSON like these lines."""
        fields = header.splitlines()[-1:] or [lines[:1]]
        with suppress(FileNotFoundError), self._path(number).open("rb") as file:
            start = file.read(2 * len(header) + 1)
            return fields[0] in (start.splitlines() if header else [start])
        return False

    def _save(self, follower: Follower) -> None:
        if self._reader and self._reader.holds_lines:
            return
        bookmark = Bookmark.of(follower.position, self._reader.header if self._reader else b"")
        self._file.write(bookmark.model_copy(update={"stored": self._last}))
        pins = self._file.folder / _PINS_FILE
        pinned = json.loads(pins.read_bytes()) if pins.exists() else []
        sizes = {path: path.stat().st_size for path in self.segments()}
        for path in sorted(list(sizes)[:-1], key=lambda path: path.name in pinned):
            if sum(sizes.values()) > self._most_bytes:
                del sizes[path]
                path.unlink()

    def _path(self, number: int) -> Path:
        return self._file.folder / f"{number:09}.log"


class RecentFlows:
    def __init__(self, state: Path, options: EdgeOptions, stack: ExitStack) -> None:
        """It follows the logs on a thread, until the ``stack`` closes."""

        def store(log: Log, *, of_flows: bool) -> _Store:
            schema = PORTABLE if options.features == "portable" else None
            file = stack.enter_context(
                bookmark_file(state / "recent", log, "flows" if of_flows else "alerts")
            )
            reader = (
                LogReader(str(log), schema, options.read_options, BadLines()) if of_flows else None
            )
            most_bytes = int(options.keep_megabytes * 1e6)
            return stack.enter_context(closing(_Store(log, file, most_bytes, reader)))

        self._flows = [store(log, of_flows=True) for log in logs_at(map(Path, options.follow))]
        self._alerts = [store(log, of_flows=False) for log in logs_at(map(Path, options.alerts))]
        self._lock, stopped = threading.Lock(), threading.Event()
        self.problem: str | None = None
        thread = threading.Thread(target=self._keep_up, args=(stopped,), daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(stopped.set)

    @contextmanager
    def held(self) -> Iterator[tuple[list[str], list[str]]]:
        """The files of flows and of alerts, which are up to date and do not change meanwhile."""
        with self._lock:
            self._catch_up()
            flows, alerts = (
                [str(path) for store in stores for path in store.segments()]
                for stores in (self._flows, self._alerts)
            )
            yield flows, alerts

    def keep_attacks_of(self, table: FlowTable) -> None:
        """The latest segment with each attack stays, or the next model would forget that attack."""
        latest: dict[tuple[Path, int], Path] = {}
        is_attack = np.append(attack_flags(table.labels), False)[table.label]
        for file, label in np.unique([table.file[is_attack], table.label[is_attack]], axis=1).T:
            path = Path(table.files[file].path)
            latest[path.parent, label] = path
        for store in self._flows:
            store.pin(sorted(set(latest.values()), reverse=True))

    def _keep_up(self, stopped: threading.Event) -> None:
        while not stopped.wait(_POLL_SECONDS):
            with self._lock:
                self._catch_up()

    def _catch_up(self) -> None:
        problem = None
        for store in (*self._flows, *self._alerts):
            try:
                store.catch_up()
                if not store.log.exists() and not store.segments():
                    problem = f"waits for {store.log}, which does not exist yet"
            except (InputError, OSError) as error:
                problem = f"cannot keep up with {store.log}; see its log"
                if problem != self.problem:  # the cause may quote the log, so it stays here
                    _log.warning("%s", error)
        self.problem = problem
