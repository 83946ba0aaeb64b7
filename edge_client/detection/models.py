"""The model in force at a site, and the next one when it changes."""

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from edge_client.detection.calibration import recalibrate
from edge_client.detection.judge import Judge
from shared_models.errors import InputError
from shared_models.model_folder import ModelFiles, model_folder_in
from shared_models.model_site import ModelSite

_LOOK_SECONDS = 0.5

_log = logging.getLogger(__name__)


def load_model(site: ModelSite) -> ModelFiles:
    if not site.given.exists() and not site.node:
        raise InputError(f"no such model, run or node folder: {site.given}")
    if site.awaits_model:
        raise InputError(f"the node in {site.node} has no model yet")
    return ModelFiles.read(site.given)


def load_judge(site: ModelSite, threads: int) -> Judge:
    files = load_model(site)
    judge = Judge.of(files, threads)
    return replace(judge, thresholds=recalibrate(site, judge) or site.thresholds(files))


class ModelWatch:
    """Loads on a thread, since calibrating a new model takes seconds and flows must not wait."""

    def __init__(self, site: ModelSite, threads: int) -> None:
        self._site, self._threads = site, threads
        self._stamp, self._looked = self._stamped(), time.monotonic()
        self._loading: Future[Judge] | None = None

    def changed(self) -> Judge | None:
        if self._loading is None:
            if time.monotonic() - self._looked >= _LOOK_SECONDS:
                self._looked = time.monotonic()
                if self._stamp != (stamp := self._stamped()):
                    self._stamp, thread = stamp, ThreadPoolExecutor(1)
                    self._loading = thread.submit(load_judge, self._site, self._threads)
                    thread.shutdown(wait=False)
        elif self._loading.done():
            loading, self._loading = self._loading, None
            try:
                return loading.result()
            except (InputError, OSError) as error:
                _log.warning("does not take the new model: %s", error)
        return None

    def _stamped(self) -> list[tuple[int, int]]:
        """Of every file, so that a folder that is copied in any order is tried once it is whole."""
        stamps = []
        with suppress(OSError):
            for path in (*model_folder_in(self._site.given).iterdir(), self._site.calibration_file):
                stamps.append(((status := path.stat()).st_ino, status.st_ctime_ns))
        return stamps
