"""The detector: scores files, a pipe or growing logs, and gives events in batches."""

import itertools
import logging
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import platformdirs

from edge_client.baseline.folder import BaselineFolder
from edge_client.detection.events import Event
from edge_client.detection.files import are_in_order, open_flow_files
from edge_client.detection.followed_log import FLUSH_SECONDS, FollowedLog
from edge_client.detection.health import report_health
from edge_client.detection.learning import BaselineLearner
from edge_client.detection.loaded_model import LoadedModel
from edge_client.detection.model_loading import ModelWatcher, load_calibrated_model
from edge_client.detection.options import DetectOptions
from edge_client.detection.pipeline import DetectorStats, LogPipeline
from edge_client.detection.pipes import POLL_SECONDS, is_pipe, needs_file, read_pipe
from edge_client.detection.site import ModelSite
from edge_client.ingest.live.bookmark import bookmark_file
from edge_client.ingest.live.chunks import LineCutter
from edge_client.ingest.live.log_reader import LogReader
from edge_client.ingest.live.names import Log, logs_at
from edge_client.ingest.live.parsing import ParsedBatch
from shared_models.config.read_options import ReadOptions
from shared_models.deployment.data_loss import record_data_loss
from shared_models.util.errors import InputError

Batches = Iterator[list[Event]]
_PIPE_NAME = "standard input"
_ROWS_TO_JUDGE_A_PIPE = 200
_WAITS = "waits for the first model; with a rule for benign flows in `rules` it would begin now"

_log = logging.getLogger(__name__)


class Detector:
    def __init__(
        self,
        model: Path,
        options: DetectOptions,
        reading: dict[str, Any],
        stop: threading.Event,
        make_durable: Callable[[], None] = lambda: None,
    ) -> None:
        """``make_durable`` is called before a follower notes that its events so far are out."""
        self.stats = DetectorStats()
        self._site, self._options, self._given = ModelSite(model), options, reading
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
            models = ModelWatcher(self._site, self._options.threads)
            model = load_calibrated_model(self._site, self._options.threads)
            if model.version is None and model.baseline is None:
                raise InputError(f"the node in {self._site.node} has no model or baseline yet")
            if is_pipe(paths[0]):
                yield from self._pipe(paths[0], model, models)
            else:
                yield from self._files(paths, model)
        if not self.stats.flows_read and (cause := self.stats.bad_lines.first_cause):
            raise InputError(f"no line could be read: {cause}")

    def _reading(self, model: LoadedModel) -> ReadOptions:
        return self._site.read_options(model.spec.settings.features, self._given)

    def _files(self, paths: Sequence[Path], model: LoadedModel, name: str | None = None) -> Batches:
        for file in open_flow_files(paths, model, self._reading(model), self.stats.bad_lines):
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

    def _pipe(self, path: Path, model: LoadedModel, models: ModelWatcher) -> Batches:
        pieces = read_pipe(path, self._stop)
        first = next(filter(None, pieces), b"")
        pieces = itertools.chain([first], pieces)
        if needs_file(first):
            with tempfile.NamedTemporaryFile(prefix="fedids-input-") as file:
                file.writelines(pieces)
                file.flush()
                yield from self._files([Path(file.name)], model, _PIPE_NAME)
            return
        reading = self._reading(model)
        reader = LogReader(_PIPE_NAME, model.schema, reading, self.stats.bad_lines)
        pipeline, waiting_since = None, 0.0
        for parsed in self._parsed(reader, pieces):
            if pipeline is None or not pipeline.scorer.waiting:
                waiting_since = time.monotonic()
            if parsed:
                if pipeline is None:
                    in_order = _is_in_order(parsed, reading)
                    pipeline = LogPipeline(
                        _PIPE_NAME, model, self._options, self.stats, in_order=in_order
                    )
                yield from pipeline.push(parsed)
            if pipeline is None:
                continue
            # A pipe from a file is never quiet, and keeps the windows of `evaluate`.
            is_trickling = parsed is None or len(parsed.times) < _ROWS_TO_JUDGE_A_PIPE
            if not is_trickling:
                waiting_since = time.monotonic()
            elif time.monotonic() - waiting_since >= FLUSH_SECONDS:
                yield from pipeline.flush()
            yield from pipeline.tick()
            if new := _next_model(models, model, lambda new: reader.parser_for(new.schema)):
                yield from pipeline.switch_model(model := new)
                reader.set_schema(model.schema)
        yield from pipeline.close() if pipeline else ()

    def _parsed(self, reader: LogReader, pieces: Iterator[bytes]) -> Iterator[ParsedBatch | None]:
        """At least one item for each piece, so that time can be kept while no flow comes."""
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
        root, purpose = options.state, ""
        if root is None and site.state:
            site.state.mkdir(mode=0o700, exist_ok=True)
            root = site.state / "detector"
        elif root is None:
            root, purpose = platformdirs.user_state_path("fedids"), str(site.given.absolute())
        files = [stack.enter_context(bookmark_file(root, log, purpose)) for log in logs]
        if site.state:
            stack.enter_context(record_data_loss(site.state))
        note = stack.enter_context(report_health(site.state))
        if not self._can_score():
            _log.warning(_WAITS)
            note(_WAITS)
            for file, log in zip(files, logs, strict=True):
                FollowedLog.hold_place(log, file)
            while not self._can_score():
                if self._stop.wait(5 * POLL_SECONDS):
                    return
        models, model = (
            ModelWatcher(site, options.threads),
            load_calibrated_model(site, options.threads),
        )
        reading = self._reading(model)
        learner = BaselineLearner(site, model, reading) if site.node else None
        watches = [
            stack.enter_context(
                closing(FollowedLog(log, file, model, options, reading, self.stats, learner))
            )
            for log, file in zip(logs, files, strict=True)
        ]
        _log.info(
            "follows %s with model %s", ", ".join(map(str, logs)), model.version or "none yet"
        )
        while not self._stop.is_set():
            model = learner.model if learner else model
            if new := _next_model(models, model, lambda new: [w.parser_for(new) for w in watches]):
                for watch in watches:
                    yield from watch.switch_model(model := new)
                if learner:
                    learner.switch_model(new)
            for watch in watches:
                yield from watch.step()
                if watch.wants_saving:
                    self._make_durable()
                    watch.save()
            problems = [part.problem for part in (models, learner, *watches) if part]
            note(next(filter(None, problems), None))
            if not any(watch.is_busy for watch in watches):
                if learner:
                    learner.refresh_if_due()
                self._stop.wait(POLL_SECONDS)
        for watch in watches:
            yield from watch.finish()
            self._make_durable()
            watch.save()
        if learner:
            learner.finish()

    def _can_score(self) -> bool:
        """Or can learn to. Until then a node leaves its logs unread, so that no flow is missed."""
        site = self._site
        if not site.awaits_model or BaselineFolder(site.baseline_path).baseline_file.exists():
            return True
        return any(map(site.node_options().get, ("rules", "label")))


def _next_model(
    models: ModelWatcher, old: LoadedModel, check: Callable[[LoadedModel], object]
) -> LoadedModel | None:
    new = models.changed(old)
    if new is None or _state_of(new) == _state_of(old):
        return None
    try:
        check(new)
    except InputError as error:
        _log.warning("goes on with model %s, and not %s: %s", old.version, new.version, error)
        models.problem = f"cannot use model {new.version} on its logs; see the detector's log"
        return None
    if new.version != old.version:
        _log.info("takes up model %s", new.version)
    elif new.baseline and new.baseline.report.origins == ("calibration",):
        _log.info("takes up a new calibration")
    return new


def _state_of(model: LoadedModel) -> object:
    return model.version, model.thresholds, model.baseline and model.baseline.report


def _is_in_order(first: ParsedBatch, options: ReadOptions) -> bool:
    """A live sensor's first few flows show nothing, and are in order by their nature."""
    if len(first.times) >= _ROWS_TO_JUDGE_A_PIPE:
        return are_in_order([[first]], options)[0]
    return "time" in first.parser.layout.roles
