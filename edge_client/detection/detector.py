"""Scores files, a pipe or growing logs, and yields events in batches."""

import itertools
import logging
import tempfile
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import platformdirs

from edge_client.baseline.folder import BaselineFolder
from edge_client.baseline.points import MIN_FLOWS_FOR_ORDER
from edge_client.detection.events import Event
from edge_client.detection.files import are_in_order, open_flow_files
from edge_client.detection.followed_log import FollowedLog
from edge_client.detection.health import report_health
from edge_client.detection.learning import BaselineLearner
from edge_client.detection.loaded_model import LoadedModel
from edge_client.detection.model_loading import ModelWatcher, load_calibrated_model
from edge_client.detection.options import DetectOptions
from edge_client.detection.pipeline import DetectorStats, LogPipeline
from edge_client.detection.pipes import POLL_SECONDS, is_pipe, needs_file, read_pipe
from edge_client.detection.site import ModelSite
from edge_client.ingest.live.bookmark import BookmarkFile, bookmark_file
from edge_client.ingest.live.chunks import LineCutter
from edge_client.ingest.live.log_reader import LogReader
from edge_client.ingest.live.names import Log, logs_at
from edge_client.ingest.live.parsing import ParsedBatch
from shared_models.config.read_options import ReadOptions
from shared_models.deployment.data_loss import record_data_loss
from shared_models.util.errors import InputError

Batches = Iterator[list[Event]]
_PIPE_NAME = "standard input"
_BULK_FLOWS = 200
"""A pipe that gives this many flows at once is fed from a file, not from a quiet link."""
_AWAITS_MODEL = "waits for the first model; a rule for benign flows in `rules` would let it start"

_log = logging.getLogger(__name__)


class Detector:
    def __init__(
        self,
        model: Path,
        options: DetectOptions,
        read_options: dict[str, Any],
        stop: threading.Event,
        make_durable: Callable[[], None] = lambda: None,
    ) -> None:
        """``make_durable`` is called before a bookmark records that the events are written."""
        self.stats = DetectorStats()
        self._site, self._options, self._read_overrides = ModelSite(model), options, read_options
        self._stop, self._make_durable = stop, make_durable

    def run(self, paths: Sequence[Path]) -> Generator[list[Event], None, None]:
        if not paths and self._options.follow:
            paths = self._site.followed_logs()
        if not paths:
            raise InputError("give a PATH to score, or - for standard input")
        if len(paths) > 1 and any(map(is_pipe, paths)):
            raise InputError("standard input or a pipe cannot be read together with other paths")
        with ExitStack() as stack:
            if self._options.metrics:
                from edge_client.detection.metrics import DetectorCollector
                from shared_models.util.prometheus import serve_metrics

                stack.enter_context(
                    serve_metrics(self._options.metrics, DetectorCollector(self.stats))
                )
            if self._options.follow and not is_pipe(paths[0]):
                yield from self._follow(logs_at(paths), stack)
                return
            watcher = ModelWatcher(self._site, self._options.threads)
            model = load_calibrated_model(self._site, self._options.threads)
            if model.version is None and model.baseline is None:
                raise InputError(f"the node in {self._site.node} has no model or baseline yet")
            if is_pipe(paths[0]):
                yield from self._score_pipe(paths[0], model, watcher)
            else:
                yield from self._score_files(paths, model)
        if not self.stats.flows_read and (cause := self.stats.bad_lines.first_cause):
            raise InputError(f"no line could be read: {cause}")

    def _read_options(self, model: LoadedModel) -> ReadOptions:
        return self._site.read_options(model.spec.settings.features, self._read_overrides)

    def _score_files(
        self, paths: Sequence[Path], model: LoadedModel, name: str | None = None
    ) -> Batches:
        for file in open_flow_files(paths, model, self._read_options(model), self.stats.bad_lines):
            self.stats.drift.clear()
            pipeline = LogPipeline(
                name or file.name,
                model,
                self._options,
                self.stats,
                in_order=file.in_order,
                host_counts=file.host_counts,
            )
            for parsed in itertools.takewhile(lambda _: not self._stop.is_set(), file.batches):
                yield from pipeline.push(parsed)
            yield from pipeline.close()

    def _score_pipe(self, path: Path, model: LoadedModel, watcher: ModelWatcher) -> Batches:
        pieces = read_pipe(path, self._stop)
        first = next(filter(None, pieces), b"")
        pieces = itertools.chain([first], pieces)
        if needs_file(first):
            with tempfile.NamedTemporaryFile(prefix="fedids-input-") as file:
                file.writelines(pieces)
                file.flush()
                yield from self._score_files([Path(file.name)], model, _PIPE_NAME)
            return
        read_options = self._read_options(model)
        reader = LogReader(_PIPE_NAME, model.schema, read_options, self.stats.bad_lines)
        pipeline = None
        for parsed in self._parse_pieces(reader, pieces):
            if parsed:
                if pipeline is None:
                    in_order = _is_in_order(parsed, read_options)
                    pipeline = LogPipeline(
                        _PIPE_NAME, model, self._options, self.stats, in_order=in_order
                    )
                yield from pipeline.push(parsed)
            if pipeline is None:
                continue
            if parsed and len(parsed.times) >= _BULK_FLOWS:
                pipeline.postpone_flush()  # so that a piped file keeps the windows of `evaluate`
            else:
                yield from pipeline.flush_if_due()
            yield from pipeline.tick()
            if new := watcher.next_model(model, lambda new: reader.parser_for(new.schema)):
                yield from pipeline.switch_model(model := new)
                reader.set_schema(model.schema)
        yield from pipeline.close() if pipeline else ()

    def _parse_pieces(
        self, reader: LogReader, pieces: Iterator[bytes]
    ) -> Iterator[ParsedBatch | None]:
        """Yield at least one item for each piece, so that timers run while no flow arrives."""
        cutter = LineCutter()
        for piece in pieces:
            chunk = cutter.cut(piece)
            batches: list[ParsedBatch | None] = [
                p for _, p in (reader.read(chunk) if chunk else ())
            ]
            yield from batches or [None]
        if not self._stop.is_set():
            chunk = cutter.finish()
            last = itertools.chain(reader.read(chunk) if chunk else (), reader.finish())
            yield from (parsed for _, parsed in last)

    def _follow(self, logs: Sequence[Log], stack: ExitStack) -> Batches:
        site, options = self._site, self._options
        files = self._open_bookmarks(logs, stack)
        if site.state:
            stack.enter_context(record_data_loss(site.state))
        set_problem = stack.enter_context(report_health(site.state))
        if not self._can_score():
            _log.warning("the detector %s", _AWAITS_MODEL)
            set_problem(_AWAITS_MODEL)
            for file, log in zip(files, logs, strict=True):
                FollowedLog.save_start(log, file)
            while not self._can_score():
                if self._stop.wait(5 * POLL_SECONDS):
                    return
        watcher = ModelWatcher(site, options.threads)
        model = load_calibrated_model(site, options.threads)
        read_options = self._read_options(model)
        learner = BaselineLearner(site, model, read_options) if site.node else None
        followed = [
            stack.enter_context(
                closing(FollowedLog(log, file, model, options, read_options, self.stats, learner))
            )
            for log, file in zip(logs, files, strict=True)
        ]
        names = ", ".join(map(str, logs))
        _log.info("following %s with model %s", names, model.version or "none yet")
        yield from self._poll_logs(followed, model, watcher, learner, set_problem)

    def _open_bookmarks(self, logs: Sequence[Log], stack: ExitStack) -> list[BookmarkFile]:
        site, root, purpose = self._site, self._options.state, ""
        if root is None and site.state:
            site.state.mkdir(mode=0o700, exist_ok=True)
            root = site.state / "detector"
        elif root is None:
            root, purpose = platformdirs.user_state_path("fedids"), str(site.path.absolute())
        return [stack.enter_context(bookmark_file(root, log, purpose)) for log in logs]

    def _poll_logs(
        self,
        logs: Sequence[FollowedLog],
        model: LoadedModel,
        watcher: ModelWatcher,
        learner: BaselineLearner | None,
        set_problem: Callable[[str | None], None],
    ) -> Batches:
        """Read the logs in turn until the detector is stopped, and then finish them."""
        while not self._stop.is_set():
            model = learner.model if learner else model
            if new := watcher.next_model(model, lambda new: [log.parser_for(new) for log in logs]):
                for log in logs:
                    yield from log.switch_model(model := new)
                if learner:
                    learner.switch_model(new)
            for log in logs:
                yield from log.step()
                if log.is_save_due:
                    self._make_durable()
                    log.save()
            problems = [part.problem for part in (watcher, learner, *logs) if part]
            set_problem(next(filter(None, problems), None))
            if not any(log.is_busy for log in logs):
                if learner:
                    learner.refresh_if_due()
                self._stop.wait(POLL_SECONDS)
        for log in logs:
            yield from log.finish()
            self._make_durable()
            log.save()
        if learner:
            learner.finish()

    def _can_score(self) -> bool:
        """Whether there is a model, a baseline, or labels to learn a baseline from.

        Until then a node leaves its logs unread, so that no flow is missed.
        """
        site = self._site
        if not site.awaits_model or BaselineFolder(site.baseline_path).baseline_file.exists():
            return True
        return any(map(site.node_options().get, ("rules", "label")))


def _is_in_order(first: ParsedBatch, options: ReadOptions) -> bool:
    """Whether a pipe is in time order. A few flows are too few to tell, and a live sensor's are."""
    if len(first.times) >= MIN_FLOWS_FOR_ORDER:
        return are_in_order([[first]], options)[0]
    return "time" in first.parser.layout.roles
