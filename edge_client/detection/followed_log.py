"""One followed log: its reader, its pipeline, and the place that is safe to go on from."""

import logging
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing

from edge_client.detection.events import Event
from edge_client.detection.learning import BaselineLearner
from edge_client.detection.loaded_model import LoadedModel
from edge_client.detection.options import DetectOptions
from edge_client.detection.pipeline import DetectorStats, LogPipeline
from edge_client.ingest.live.bookmark import Bookmark, BookmarkFile
from edge_client.ingest.live.following import Follower
from edge_client.ingest.live.log_reader import LogReader
from edge_client.ingest.live.names import Log
from edge_client.ingest.live.parsing import FlowParser
from shared_models.config.read_options import ReadOptions

FLUSH_SECONDS = 0.3
"""How long a flow on a quiet link waits for its window to fill."""
_SAVE_SECONDS = 2
_HEAVY_BACKLOG = 64 << 20
_REMIND_SECONDS = 60
_SILENT_HOURS = 2

_log = logging.getLogger(__name__)


class FollowedLog:
    def __init__(
        self,
        log: Log,
        file: BookmarkFile,
        model: LoadedModel,
        options: DetectOptions,
        reading: ReadOptions,
        stats: DetectorStats,
        learner: BaselineLearner | None,
    ) -> None:
        self._name, self._file, self._stats = str(log), file, stats
        found = file.read()
        self._follower = Follower(log, found.position if found else None)
        self._reader = LogReader(
            self._name,
            model.schema,
            reading,
            stats.bad_lines,
            found.header_bytes if found else b"",
        )
        self._pipeline = LogPipeline(
            self._name, model, options, stats, in_order=True, learner=learner
        )
        self._unsent = list(found.owed) if found else []
        self._safe = self._bookmark()
        self._marks: deque[tuple[int, Bookmark]] = deque()
        """Later places, each with the number of flows before it."""
        self._flows = 0
        self._waiting_since = self._saved_at = self._warned_at = -float("inf")
        self._heard_at = time.monotonic()
        self.is_busy = False
        if not log.exists():
            _log.warning("waits for %s, which does not exist yet", log)

    @staticmethod
    def hold_place(log: Log, file: BookmarkFile) -> None:
        """So that what is rotated away before the first step is still read."""
        if file.read() is None:
            with closing(Follower(log)) as follower:
                file.write(Bookmark.at(follower.position, b""))

    def step(self) -> Iterator[list[Event]]:
        """Reads one chunk. Its events are taken as written once the caller asks for more."""
        if unsent := self._unsent:
            self._unsent = []
            yield unsent
        pipeline, chunk = self._pipeline, self._follower.read()
        if not pipeline.scorer.waiting:
            self._waiting_since = time.monotonic()
        if chunk:
            for _, parsed in self._reader.read(chunk):
                self._flows, self._heard_at = self._flows + len(parsed.times), time.monotonic()
                yield from pipeline.push(parsed)
            if not self._reader.has_pending_lines:
                self._marks.append((self._flows, self._bookmark()))
        backlog = self._stats.backlog[self._name] = self._follower.backlog()
        self.is_busy = chunk is not None and backlog > 0
        is_trickling = chunk is None or not backlog
        if is_trickling and time.monotonic() - self._waiting_since >= FLUSH_SECONDS:
            yield from pipeline.flush()
        yield from pipeline.tick()
        while self._marks and self._marks[0][0] <= self._flows - pipeline.scorer.waiting:
            self._safe = self._marks.popleft()[1]
        if backlog > _HEAVY_BACKLOG and time.monotonic() - self._warned_at > _REMIND_SECONDS:
            self._warned_at = time.monotonic()
            _log.warning("is %d MB behind in %s", backlog // 10**6, self._name)

    @property
    def problem(self) -> str | None:
        is_behind = self._stats.backlog.get(self._name, 0) > _HEAVY_BACKLOG
        if is_behind:
            return f"is far behind in {self._name}"
        if time.monotonic() - self._heard_at > _SILENT_HOURS * 3600:
            return f"has had no flow from {self._name} for {_SILENT_HOURS} hours; check the sensor"
        return None

    @property
    def wants_saving(self) -> bool:
        return time.monotonic() - self._saved_at >= _SAVE_SECONDS

    def save(self) -> None:
        self._saved_at = time.monotonic()
        owed = (*self._unsent, *self._pipeline.grouper.pending_summaries())
        self._file.write(self._safe.model_copy(update={"owed": owed}))

    def parser_for(self, model: LoadedModel) -> FlowParser | None:
        """Raises InputError if the log lacks the features of this model."""
        return self._reader.parser_for(model.schema)

    def switch_model(self, model: LoadedModel) -> Iterator[list[Event]]:
        yield from self._pipeline.switch_model(model)
        self._reader.set_schema(model.schema)

    def finish(self) -> Iterator[list[Event]]:
        """Scores what it has read, and sums up its groups."""
        yield from self._pipeline.close()
        if self._marks:
            self._safe = self._marks[-1][1]
            self._marks.clear()

    def close(self) -> None:
        self._follower.close()

    def _bookmark(self) -> Bookmark:
        return Bookmark.at(self._follower.position, self._reader.header)
