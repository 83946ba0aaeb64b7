"""The model in force at a site, and the next one when it changes."""

import logging
import time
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

_LOOK_SECONDS = 0.5

_log = logging.getLogger(__name__)


def load_model(site: ModelSite, threads: int = 1, loaded: LoadedModel | None = None) -> LoadedModel:
    """With the thresholds of its run. A node does without one that is yet to come or is damaged."""
    if not site.given.exists() and not site.node:
        raise InputError(f"no such model, run or node folder: {site.given}")
    files = None
    try:
        files = None if site.awaits_model else ModelFiles.read(site.given)
    except DamagedError as error:
        if site.state is None:
            raise DamagedError(f"{error}; copy the model again") from error
        files = ModelStore(site.state).newest_intact()
        stand_in = "the previous model" if files else "no model"
        DATA_LOSS.warning(
            "%s; the detector goes on with %s until the parent sends it again",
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
    """Loads on a thread, since calibrating a new model takes seconds and flows must not wait."""

    def __init__(self, site: ModelSite, threads: int) -> None:
        self._site, self._threads = site, threads
        self._stamp, self._looked = self._stamped(), time.monotonic()
        self._loading: Future[LoadedModel] | None = None
        self.problem: str | None = None

    def changed(self, old: LoadedModel) -> LoadedModel | None:
        if self._loading is None:
            if time.monotonic() - self._looked >= _LOOK_SECONDS:
                self._looked = time.monotonic()
                if self._stamp != (stamp := self._stamped()):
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
                _log.warning("does not take the new model: %s", error)
                self.problem = "cannot take up the new model; see the detector's log"
        return None

    def _stamped(self) -> list[tuple[int, int]]:
        """Of every file, so that a folder that is copied in any order is tried once it is whole."""
        stamps, paths = (
            [],
            [self._site.calibration_file, BaselineFolder(self._site.baseline_path).baseline_file],
        )
        with suppress(OSError):
            paths += [] if self._site.awaits_model else model_folder_in(self._site.given).iterdir()
        for path in paths:
            with suppress(OSError):
                stamps.append(((status := path.stat()).st_ino, status.st_ctime_ns))
        return stamps
