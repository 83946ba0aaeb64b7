"""Refits a node's baseline from the flows that its detector has scored. It needs no cloud."""

import logging
import math
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from edge_client.baseline.fitting import NEARLY_A_DAY
from edge_client.baseline.folder import BaselineFolder, StoredSample
from edge_client.baseline.review import drop_marked_attacks, review_sample
from edge_client.baseline.sample import Sampler, concat_samples
from edge_client.detection.batches import ScoredBatch
from edge_client.detection.health import NO_BASELINE
from edge_client.detection.loaded_model import LoadedModel
from edge_client.detection.sample_rows import rescore_sample, sample_rows
from edge_client.detection.site import ModelSite
from edge_client.detection.thresholds import refit_baseline
from edge_client.heap import release_free_memory
from edge_client.ingest.formats.containers import find_files
from edge_client.ingest.labelling.alerts import Alerts
from edge_client.ingest.labelling.rules import RuleSet
from edge_client.ingest.live.bookmark import bookmark_folder
from edge_client.ingest.live.names import logs_at
from edge_client.recent.segments import RECENT_FOLDER, Segments
from shared_models.config.read_options import ReadOptions
from shared_models.flows.splits import Mask
from shared_models.util.durations import DAY, HOUR
from shared_models.util.errors import InputError

_FIRST_FLOWS, _YOUNG_FLOWS = 200, 10_000
_YOUNG_GROWTH, _GROWTH = 2, 20
"""A baseline is refitted when its flows have grown by one of these factors, even in a backlog."""
_MIN_PAUSE, _MAX_PAUSE = 600, 4 * HOUR
"""It is also refitted after an eighth of the time that it covers, within these bounds in
seconds."""
_CHECK_SECONDS, _FIRST_TRY_SECONDS = 1, 2
_MAX_PENDING, _MAX_PER_BATCH = 4000, 400

_log = logging.getLogger(__name__)


class BaselineLearner:
    """Samples the scored flows of all a node's logs. Its `model` has the latest baseline."""

    def __init__(self, site: ModelSite, model: LoadedModel, read_options: ReadOptions) -> None:
        self.model, self.read_options = model, read_options
        self.problem: str | None = None
        self._site, self._folder = site, BaselineFolder(site.baseline_path)
        self._pending: Sampler | None = None
        self._first_time = self._last_time = math.nan
        self._refreshed_at, self._checked_at, self._tries = time.monotonic(), -math.inf, 0
        self._flows = 0
        self._next_at = self._refresh_interval()
        self._rules_stamp = self._stamp_rules()
        self._drop_store_flows()

    @property
    def flows_until_refresh(self) -> int:
        return self._next_at - self._flows

    def switch_model(self, model: LoadedModel) -> None:
        if self._pending and model.version != self.model.version:
            self._pending.replace(rescore_sample(self._pending.sample(), model))
        self.model = model
        if model.baseline and self.problem == NO_BASELINE:
            self.problem = None

    def add(self, scored: ScoredBatch) -> None:
        schema = scored.flows.point_schema
        self._flows += len(scored.flows)
        if self._pending is None and schema and self.model.baseline_schema in (None, schema):
            self._pending = Sampler(schema, _MAX_PENDING)
        if self._pending and self._pending.schema == schema:
            limit = _MAX_PER_BATCH if self._flows_known >= _YOUNG_FLOWS else None
            rows = sample_rows(scored, self.model, "log", in_order=True, limit=limit)
            times = rows["time"].fill_nan(time.time())
            self._pending.add(rows.with_columns(times, is_fresh=True, is_learned=False))
            self._last_time = times[-1]
            self._first_time = np.fmin(self._first_time, times[0])
        if self.flows_until_refresh <= 0:
            self.refresh()

    def refresh_if_due(self) -> None:
        """Refresh if enough time has passed or the rules have changed. Call it when idle."""
        now, baseline = time.monotonic(), self.model.baseline
        if now - self._checked_at < _CHECK_SECONDS:
            return
        self._checked_at = now
        if baseline:
            pause = min(max((baseline.report.days or 0) * DAY / 8, _MIN_PAUSE), _MAX_PAUSE)
        else:
            pause = min(_FIRST_TRY_SECONDS * 2 ** min(self._tries, 20), _MIN_PAUSE)
        elapsed = np.fmax(now - self._refreshed_at, self._last_time - self._first_time)
        if (self._pending and elapsed >= pause) or self._rules_stamp != self._stamp_rules():
            self.refresh()

    def finish(self) -> None:
        if self._pending:
            self.refresh()

    def refresh(self) -> None:
        self._rules_stamp, self._refreshed_at = self._stamp_rules(), time.monotonic()
        self._first_time, self._tries = math.nan, self._tries + 1
        release_free_memory()
        try:
            with self._folder.lock():
                self._refresh()
        except Exception as error:  # detection must continue, whatever the error is
            problem = "cannot refresh its baseline; see the detector's log"
            if self.problem != problem:  # the cause may quote the rules, so it is only logged
                is_expected = isinstance(error, InputError | OSError)
                _log.warning("cannot refresh the baseline: %s", error, exc_info=not is_expected)
            self.problem = problem
        self._next_at = self._flows + self._refresh_interval()
        release_free_memory()

    def _refresh(self) -> None:
        options = self._site.read_options(self.model.spec.settings.features, {})
        rules, stored = RuleSet.read(options.rules), self._folder.read_sample()
        # `calibrate` or the edge may have written since the last refresh.
        model = replace(
            self.model, baseline=self._folder.read_intact_baseline() or self.model.baseline
        )
        parts, schema = [], None
        if stored:
            is_current, schema = stored.model == model.version, stored.schema
            parts.append(stored.rows if is_current else rescore_sample(stored.rows, model))
        if self._pending and schema in (None, self._pending.schema):
            parts, schema = [*parts, self._pending.sample()], self._pending.schema
        if schema:
            sample, stored, parts = (
                concat_samples(parts),
                None,
                [],
            )  # each copy of a sample is megabytes
            sample, newly_learned = review_sample(
                sample,
                model.baseline,
                rules,
                options.benign,
                lambda rows: self._has_signature(rows, rules, options),
            )
            model = refit_baseline(
                self._site,
                model,
                StoredSample(sample, schema, model.version),
                newly_learned,
                lambda earlier: drop_marked_attacks(earlier, rules, options.benign),
            )
            for learned in newly_learned:
                _log.warning("learned as normal: %s", learned.describe())
        if model.baseline and not self.model.baseline:
            _log.info("fitted a first baseline to %d flows", model.baseline.report.flows)
        self.model, self._pending, self.problem = model, None, None
        if model.baseline is None and self._flows >= _FIRST_FLOWS:
            self.problem = NO_BASELINE

    def _has_signature(self, flows: pl.DataFrame, rules: RuleSet, options: ReadOptions) -> Mask:
        """Flag flows that match one of the edge's stored alerts, which outlast log rotation."""
        logs = logs_at(map(Path, options.alerts))
        assert self._site.state is not None
        root = self._site.state / RECENT_FOLDER
        folders = (bookmark_folder(root, log, "alerts") for log in logs)
        paths = [path for folder in folders for path in Segments(folder, 0).paths()]
        if not paths:
            return np.zeros(len(flows), np.bool_)
        starts = flows["start"].fill_null(flows["time"]).to_numpy()
        # The sample has no durations in common units, so any alert within the hour counts.
        found: Mask = (
            Alerts(find_files(paths), rules)
            .first_per_flow(flows, starts, starts + HOUR)["name"]
            .is_not_null()
            .to_numpy()
        )
        return found

    @property
    def _flows_known(self) -> int:
        return max(self.model.baseline.report.flows if self.model.baseline else 0, self._flows)

    def _refresh_interval(self) -> int:
        """The number of flows to score before the next refresh."""
        flows, baseline = self._flows_known, self.model.baseline
        is_young = flows < _YOUNG_FLOWS or bool(
            baseline and (baseline.report.days or 1) < NEARLY_A_DAY
        )
        return max(flows * (_YOUNG_GROWTH if is_young else _GROWTH), _FIRST_FLOWS)

    def _stamp_rules(self) -> object:
        with suppress(InputError, OSError):
            if rules := self._site.node_options().get("rules"):
                return rules, (status := Path(rules).stat()).st_ctime_ns, status.st_size
        return None

    def _drop_store_flows(self) -> None:
        """Forget the flows that the edge learned from its store before it had a detector.

        None of them had the chance to raise an alert, so they may include attacks.
        """
        baseline = self.model.baseline
        if baseline and "store" in baseline.report.origins:
            with self._folder.lock():
                stored = self._folder.read_sample()
                self._folder.clear()
                self.model = replace(self.model, baseline=None)
                if stored and len(rows := stored.rows.filter(pl.col("origin") != "store")):
                    self.model = refit_baseline(self._site, self.model, replace(stored, rows=rows))
            self._next_at = self._refresh_interval()
