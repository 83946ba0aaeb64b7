"""Fits an edge's baseline to its own files. Followed logs are normally learned by the detector."""

import logging
import threading
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from edge_client.baseline.fitting import counted_rows, fit_baseline
from edge_client.baseline.folder import BaselineFolder, StoredSample
from edge_client.baseline.report import Origin
from edge_client.baseline.sample import concat_samples
from edge_client.baseline.tables import (
    benign_flags,
    benign_sample,
    novelty_of,
    read_as,
    select_with_schema,
)
from edge_client.baseline.target import Target
from edge_client.detection import health
from edge_client.detection.site import ModelSite
from edge_client.ingest.extraction.portable import PORTABLE
from edge_client.ingest.reading import read_flows
from edge_client.recent.flows import RecentFlows, snapshot_stores
from shared_models.config.read_options import ReadOptions
from shared_models.deployment.node_config import EdgeOptions
from shared_models.flows.selection import Selection
from shared_models.flows.table import UNLABELLED, FlowTable, Schema
from shared_models.util.durations import DAY
from shared_models.util.errors import InputError
from shared_models.util.versioned_json import DamagedError

_FIRST_PAUSE, _LONGEST_PAUSE = 2, DAY

_log = logging.getLogger(__name__)


class BaselineFitter:
    """Fits on a thread: at the start, for each run, and after growing pauses of up to a day.

    If the box's detector has never run, the store of recent flows is used too, so that `fedids
    detect` has a baseline for other files. The same holds if the detector finds no benign flows, as
    when the only rule's period is over. A baseline from `fedids calibrate` is left alone.
    """

    def __init__(self, node: Path, options: EdgeOptions, recent: RecentFlows | None) -> None:
        self._site, self._options, self._recent = ModelSite(node), options, recent
        self._folder = BaselineFolder(self._site.baseline_path)
        self._wake, self._is_stopped = threading.Event(), False
        self._fitted_to: Path | None = None

    def start(self, stack: ExitStack) -> None:
        def stop() -> None:
            self._is_stopped = True
            self._wake.set()
            thread.join()

        (thread := threading.Thread(target=self._keep_fitting, daemon=True)).start()
        stack.callback(stop)

    def fit_soon(self) -> None:
        self._wake.set()

    def unlabel_novel_flows(
        self,
        table: FlowTable,
        paths: Sequence[str],
        stored_files: Collection[str],
        read_options: ReadOptions,
    ) -> FlowTable:
        """Remove the benign label from stored flows that are novel to the detector.

        A broad rule would otherwise teach the whole federation that an attack is benign.
        """
        fitted = self._folder.read_intact_baseline() if self._has_detector else None
        is_stored = np.array([file.path in stored_files for file in table.files], np.bool_)[
            table.file
        ]
        candidates = is_stored & benign_flags(Selection.whole(table))
        if fitted is None or not candidates.any():
            return table
        flows = select_with_schema(table, fitted.baseline.schema, paths, read_options)
        is_novel = np.zeros(len(table), np.bool_)
        novelty = novelty_of(fitted.baseline, flows, candidates)
        is_novel[candidates] = novelty >= fitted.report.threshold
        return replace(table, label=np.where(is_novel, UNLABELLED, table.label).astype(np.int32))

    @property
    def _has_detector(self) -> bool:
        return self._site.state is not None and health.has_ever_run(self._site.state)

    def _keep_fitting(self) -> None:
        pause = _FIRST_PAUSE
        while not self._is_stopped:
            try:
                self._fit()
            except (InputError, OSError) as error:
                _log.warning("cannot fit the baseline: %s", error)
            self._wake.wait(pause)
            self._wake.clear()
            pause = min(2 * pause, _LONGEST_PAUSE if self._folder.baseline_file.exists() else 600)

    def _fit(self) -> None:
        if self._is_calibrated():
            return
        store_origin = self._store_origin()
        if (found := self._read_flows(store_origin)) is None:
            return
        table, origins = found
        if table.folder == self._fitted_to and self._folder.read_intact_baseline():
            return
        rows = benign_sample(Selection.whole(table), np.ones(len(table), np.bool_), origins)
        if rows is None:
            return
        with self._folder.lock():
            # `calibrate` may have run, or a detector started, while the flows were read.
            if not self._is_calibrated() and store_origin == self._store_origin():
                self._fit_and_save(rows, table.schema)
                self._fitted_to = table.folder

    def _read_flows(self, store_origin: Origin | None) -> tuple[FlowTable, list[Origin]] | None:
        """Read the edge's `data`, and its store if that has an origin. Give each file's origin."""
        options = self._options
        if not (options.data or store_origin):
            return None
        with snapshot_stores(self._recent, options) as (stored_files, read_options):
            origins = dict.fromkeys(stored_files, store_origin) if store_origin else {}
            if not (paths := [*options.data, *origins]):
                return None
            try:
                table = read_as(PORTABLE, paths, read_options)
            except InputError:
                table = read_flows(paths, read_options)
        return table, [origins.get(file.path, "data") for file in table.files]

    def _fit_and_save(self, rows: pl.DataFrame, schema: Schema) -> None:
        """Fit to these rows and to those that the detector has sampled from logs."""
        earlier = self._folder.read_sample()
        if earlier and earlier.schema == schema:
            rows = concat_samples([rows, earlier.rows.filter(pl.col("origin") == "log")])
        target = Target(alerts_per_day=self._options.alerts_per_day)
        fitted = fit_baseline(counted_rows(rows), schema, target)
        self._folder.save_sample(StoredSample(rows, schema, earlier.model if earlier else None))
        self._folder.save_baseline(fitted.with_history(self._folder.read_intact_baseline()))

    def _store_origin(self) -> Origin | None:
        """The origin to give the store's flows, or None if the detector learns them itself."""
        assert self._site.state is not None
        if not self._has_detector:
            return "store"
        lacks_labels = health.NO_BASELINE in (health.current_problem(self._site.state) or "")
        return "log" if lacks_labels and not self._folder.baseline_file.exists() else None

    def _is_calibrated(self) -> bool:
        with suppress(DamagedError):
            if (stored := self._site.read_calibration()) and stored.target:
                return True
        fitted = self._folder.read_intact_baseline()
        return fitted is not None and "calibration" in fitted.report.origins
