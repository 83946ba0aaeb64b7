"""An edge's baseline from its own files. From followed logs it is the detector that learns."""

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
from edge_client.baseline.tables import benign_flags, benign_sample, novelty_of, read_as
from edge_client.baseline.target import Target
from edge_client.detection import health
from edge_client.detection.site import ModelSite
from edge_client.ingest.extraction.portable import PORTABLE
from edge_client.ingest.reading import read_flows
from edge_client.recent.flows import RecentFlows
from shared_models.config.read_options import ReadOptions
from shared_models.deployment.node_config import EdgeOptions
from shared_models.flows.selection import Selection
from shared_models.flows.table import UNLABELLED, FlowTable
from shared_models.util.errors import InputError
from shared_models.util.versioned_json import DamagedError

_FIRST_PAUSE, _LONGEST_PAUSE = 2, 86_400

_log = logging.getLogger(__name__)


class BaselineFitter:
    """Fits on a thread: on starting, for each run, and at growing pauses of up to a day.

    A box whose detector has never run also fits to its store, so that `fedids detect` has a
    baseline for other files. So does one whose detector finds no benign flows, as when the only
    rule's period is over. It leaves alone what `fedids calibrate` has set.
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
        self, table: FlowTable, paths: Sequence[str], kept: Collection[str], reading: ReadOptions
    ) -> FlowTable:
        """Unlabels the store's benign flows that are novel to the detector. A broad rule would
        otherwise teach the whole fleet that an attack is benign."""
        site = self._folder.read_intact_baseline() if self._has_detector else None
        is_kept = np.array([file.path in kept for file in table.files], np.bool_)[table.file]
        doubtful = is_kept & benign_flags(Selection.whole(table))
        if site is None or not doubtful.any():
            return table
        flows = Selection.whole(table)
        if table.schema != site.baseline.schema:
            whole = read_as(
                site.baseline.schema, paths, reading.model_copy(update={"max_rows": None})
            )
            flows = Selection(whole, np.asarray(table.source_row))
        novelty = novelty_of(site.baseline, flows, doubtful)
        doubtful[doubtful] = novelty >= site.report.threshold
        return replace(table, label=np.where(doubtful, UNLABELLED, table.label).astype(np.int32))

    @property
    def _has_detector(self) -> bool:
        return self._site.state is not None and health.has_ever_run(self._site.state)

    def _keep_fitting(self) -> None:
        pause = _FIRST_PAUSE
        while not self._is_stopped:
            try:
                self._fit()
            except (InputError, OSError) as error:
                _log.warning("cannot fit its baseline: %s", error)
            self._wake.wait(pause)
            self._wake.clear()
            pause = min(2 * pause, _LONGEST_PAUSE if self._folder.baseline_file.exists() else 600)

    def _fit(self) -> None:
        if self._is_calibrated():
            return
        options, origin = self._options, self._origin_of_the_store()
        if not (options.data or origin):
            return
        with ExitStack() as stack:
            kept, alerts = (
                stack.enter_context(self._recent.snapshot())
                if self._recent
                else ([], options.alerts)
            )
            if not (paths := [*options.data, *(kept if origin else ())]):
                return
            reading = options.read_options.model_copy(update={"alerts": tuple(alerts)})
            try:
                table = read_as(PORTABLE, paths, reading)
            except InputError:
                table = read_flows(paths, reading)
        if table.folder == self._fitted_to and self._folder.read_intact_baseline():
            return
        origins = [origin if origin and file.path in kept else "data" for file in table.files]
        rows = benign_sample(Selection.whole(table), np.ones(len(table), np.bool_), origins)
        if rows is None:
            return
        with self._folder.lock():
            if self._is_calibrated() or origin != self._origin_of_the_store():
                return
            earlier = self._folder.read_sample()
            if earlier and earlier.schema == table.schema:
                rows = concat_samples([rows, earlier.rows.filter(pl.col("origin") == "log")])
            target = Target(alerts_per_day=options.alerts_per_day)
            fitted = fit_baseline(counted_rows(rows), table.schema, target)
            self._folder.save_sample(
                StoredSample(rows, table.schema, earlier.model if earlier else None)
            )
            self._folder.save_baseline(fitted.with_history(self._folder.read_intact_baseline()))
        self._fitted_to = table.folder

    def _origin_of_the_store(self) -> Origin | None:
        """What its flows count as; None if the detector learns them itself."""
        assert self._site.state is not None
        if not self._has_detector:
            return "store"
        is_at_a_loss = health.NO_BASELINE in (health.current_problem(self._site.state) or "")
        return "log" if is_at_a_loss and not self._folder.baseline_file.exists() else None

    def _is_calibrated(self) -> bool:
        with suppress(DamagedError):
            if (stored := self._site.read_calibration()) and stored.target:
                return True
        site = self._folder.read_intact_baseline()
        return site is not None and "calibration" in site.report.origins
