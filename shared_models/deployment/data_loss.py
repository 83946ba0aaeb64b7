"""Records the data that a node has lost or repaired.

The node recovers without help, so an operator would not notice unless the status showed it.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import ValidationError

from shared_models.config.settings import Section
from shared_models.util.atomic import folder_lock, write_atomically
from shared_models.util.durations import DAY
from shared_models.util.logs import DATA_LOSS

_FOLDER, _FILE = "losses", "losses.json"
_SHOWN_SECONDS = 7 * DAY
_MAX_KEPT = 20


class _DataLossFile(Section):
    format_version: int = 1
    times: dict[str, float] = {}
    """When each message was last logged, the latest first."""


def recent_data_loss(state: Path) -> dict[str, float]:
    """Return the messages of the last week with their times, the latest first."""
    with suppress(OSError, ValidationError):  # they are in the log too
        times = _DataLossFile.model_validate_json((state / _FOLDER / _FILE).read_bytes()).times
        return {text: at for text, at in times.items() if time.time() - at < _SHOWN_SECONDS}
    return {}


class _Recorder(logging.Handler):
    def __init__(self, state: Path) -> None:
        super().__init__()
        self._state = state

    def emit(self, record: logging.LogRecord) -> None:
        folder, text = self._state / _FOLDER, record.getMessage()
        with suppress(OSError):
            folder.mkdir(exist_ok=True)
            with folder_lock(folder, wait=True):  # an edge and its detector share the file
                older = [item for item in recent_data_loss(self._state).items() if item[0] != text]
                times = dict([(text, record.created), *older][:_MAX_KEPT])
                write_atomically(folder / _FILE, _DataLossFile(times=times).model_dump_json())


@contextmanager
def record_data_loss(state: Path) -> Iterator[None]:
    """Within this block, save what is logged to `DATA_LOSS` in a node's state folder."""
    DATA_LOSS.addHandler(recorder := _Recorder(state))
    try:
        yield
    finally:
        DATA_LOSS.removeHandler(recorder)
