"""Loads a site's model, and watches for a new model or calibration."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from edge_client.baseline.folder import BaselineFolder
from edge_client.detection.loaded_model import LoadedModel
from edge_client.detection.site import ModelSite
from edge_client.detection.thresholds import apply_calibration
from edge_client.heap import release_free_memory
from shared_models.deployment.model_store import ModelStore
from shared_models.model.folder import ModelFiles, model_folder_in
from shared_models.util.errors import InputError
from shared_models.util.logs import DATA_LOSS
from shared_models.util.versioned_json import DamagedError

_CHECK_SECONDS = 0.5

_log = logging.getLogger(__name__)


def load_model(site: ModelSite, threads: int = 1, loaded: LoadedModel | None = None) -> LoadedModel:
    """Load a model with the thresholds of its run, or return ``loaded`` if it is the same one.

    A node whose model is missing or damaged falls back to an earlier one, or to none.
    """
    if not site.path.exists() and not site.node:
        raise InputError(f"no such model, run or node folder: {site.path}")
    files = None
    try:
        files = None if site.awaits_model else ModelFiles.read(site.path)
    except DamagedError as error:
        if site.state is None:
            raise DamagedError(f"{error}; copy the model again") from error
        files = ModelStore(site.state).newest_intact()
        stand_in = "the previous model" if files else "no model"
        DATA_LOSS.warning(
            "%s; the detector continues with %s until the parent sends it again",
            error,
            "the model that it has loaded" if loaded else stand_in,
        )
        if loaded:
            return loaded
    if files is None:
        return LoadedModel.without_model()
    return loaded if loaded and loaded.version == files.version else LoadedModel.of(files, threads)


def load_calibrated_model(
    site: ModelSite, threads: int, loaded: LoadedModel | None = None
) -> LoadedModel:
    model = apply_calibration(site, load_model(site, threads, loaded))
    release_free_memory()
    return model


class ModelWatcher:
    """Reloads the model when its files change.

    It loads on a thread, because calibrating a new model takes seconds and flows must not wait.
    """

    def __init__(self, site: ModelSite, threads: int) -> None:
        self._site, self._threads = site, threads
        self._stamp, self._checked_at = self._file_stamps(), time.monotonic()
        self._loading: Future[LoadedModel] | None = None
        self.problem: str | None = None

    def next_model(
        self, old: LoadedModel, check: Callable[[LoadedModel], object]
    ) -> LoadedModel | None:
        """Return a changed model once it has loaded, unless ``check`` raises InputError for it."""
        new = self._poll(old)
        if new is None or _identity(new) == _identity(old):
            return None
        try:
            check(new)
        except InputError as error:
            _log.warning("cannot use model %s, so %s stays: %s", new.version, old.version, error)
            self.problem = f"cannot use model {new.version} on its logs; see the detector's log"
            return None
        if new.version != old.version:
            _log.info("switched to model %s", new.version)
        elif new.baseline and new.baseline.report.origins == ("calibration",):
            _log.info("switched to a new calibration")
        return new

    def _poll(self, old: LoadedModel) -> LoadedModel | None:
        if self._loading is None:
            if time.monotonic() - self._checked_at >= _CHECK_SECONDS:
                self._checked_at = time.monotonic()
                if self._stamp != (stamp := self._file_stamps()):
                    self._stamp, thread = stamp, ThreadPoolExecutor(1)
                    self._loading = thread.submit(
                        load_calibrated_model, self._site, self._threads, old
                    )
                    thread.shutdown(wait=False)
        elif self._loading.done():
            loading, self._loading, self.problem = self._loading, None, None
            try:
                return loading.result()
            except (InputError, OSError) as error:
                _log.warning("cannot load the new model: %s", error)
                self.problem = "cannot load the new model; see the detector's log"
        return None

    def _file_stamps(self) -> list[tuple[int, int]]:
        """Stamp every file, so that a folder copied in any order is tried once it is complete."""
        baseline_file = BaselineFolder(self._site.baseline_path).baseline_file
        stamps, paths = [], [self._site.calibration_file, baseline_file]
        with suppress(OSError):
            paths += [] if self._site.awaits_model else model_folder_in(self._site.path).iterdir()
        for path in paths:
            with suppress(OSError):
                stamps.append(((status := path.stat()).st_ino, status.st_ctime_ns))
        return stamps


def _identity(model: LoadedModel) -> object:
    return model.version, model.thresholds, model.baseline and model.baseline.report
