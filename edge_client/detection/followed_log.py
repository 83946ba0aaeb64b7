"""One growing log, with its reader, its pipeline and the position that is safe to resume from."""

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

_SAVE_SECONDS = 2
_LARGE_BACKLOG_BYTES = 64 << 20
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
        read_options: ReadOptions,
        stats: DetectorStats,
        learner: BaselineLearner | None,
    ) -> None:
        self._name, self._file, self._stats = str(log), file, stats
        found = file.read()
        self._follower = Follower(log, found.position if found else None)
        self._reader = LogReader(
            self._name,
            model.schema,
            read_options,
            stats.bad_lines,
            found.header_bytes if found else b"",
        )
        self._pipeline = LogPipeline(
            self._name, model, options, stats, in_order=True, learner=learner
        )
        self._unsent = list(found.owed) if found else []
        self._safe_bookmark = self._bookmark()
        self._later_bookmarks: deque[tuple[int, Bookmark]] = deque()
        """Each becomes safe once the given number of flows, which precede it, are scored."""
        self._flows = 0
        self._saved_at = self._warned_at = -float("inf")
        self._last_flow_at = time.monotonic()
        self.is_busy = False
        if not log.exists():
            _log.warning("waiting for %s, which does not exist yet", log)

    @staticmethod
    def save_start(log: Log, file: BookmarkFile) -> None:
        """Bookmark a new log, so that lines rotated away before the first step are still read."""
        if file.read() is None:
            with closing(Follower(log)) as follower:
                file.write(Bookmark.at(follower.position, b""))

    def step(self) -> Iterator[list[Event]]:
        """Read one chunk. A batch of events counts as written once the caller asks for the next."""
        if unsent := self._unsent:
            self._unsent = []
            yield unsent
        pipeline, chunk = self._pipeline, self._follower.read()
        if chunk:
            for _, parsed in self._reader.read(chunk):
                self._flows, self._last_flow_at = self._flows + len(parsed.times), time.monotonic()
                yield from pipeline.push(parsed)
            if not self._reader.has_pending_lines:
                self._later_bookmarks.append((self._flows, self._bookmark()))
        backlog = self._stats.backlog[self._name] = self._follower.backlog()
        self.is_busy = chunk is not None and backlog > 0
        if not self.is_busy:
            yield from pipeline.flush_if_due()
        yield from pipeline.tick()
        while (
            self._later_bookmarks
            and self._later_bookmarks[0][0] <= self._flows - pipeline.scorer.waiting
        ):
            self._safe_bookmark = self._later_bookmarks.popleft()[1]
        if backlog > _LARGE_BACKLOG_BYTES and time.monotonic() - self._warned_at > _REMIND_SECONDS:
            self._warned_at = time.monotonic()
            _log.warning("the detector is %d MB behind in %s", backlog // 10**6, self._name)

    @property
    def problem(self) -> str | None:
        if self._stats.backlog.get(self._name, 0) > _LARGE_BACKLOG_BYTES:
            return f"is far behind in {self._name}"
        if time.monotonic() - self._last_flow_at > _SILENT_HOURS * 3600:
            return f"has had no flow from {self._name} for {_SILENT_HOURS} hours; check the sensor"
        return None

    @property
    def is_save_due(self) -> bool:
        return time.monotonic() - self._saved_at >= _SAVE_SECONDS

    def save(self) -> None:
        self._saved_at = time.monotonic()
        summaries = (*self._unsent, *self._pipeline.grouper.pending_summaries())
        self._file.write(self._safe_bookmark.model_copy(update={"owed": summaries}))

    def parser_for(self, model: LoadedModel) -> FlowParser | None:
        """Raise InputError if the log lacks the features of this model."""
        return self._reader.parser_for(model.schema)

    def switch_model(self, model: LoadedModel) -> Iterator[list[Event]]:
        yield from self._pipeline.switch_model(model)
        self._reader.set_schema(model.schema)

    def finish(self) -> Iterator[list[Event]]:
        """Score what has been read, and summarise all open groups."""
        yield from self._pipeline.close()
        if self._later_bookmarks:
            self._safe_bookmark = self._later_bookmarks[-1][1]
            self._later_bookmarks.clear()

    def close(self) -> None:
        self._follower.close()

    def _bookmark(self) -> Bookmark:
        return Bookmark.at(self._follower.position, self._reader.header)
