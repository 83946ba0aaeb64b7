"""The program's log, on standard error. Text from files and other nodes stays text."""

import logging
import sys
from contextlib import suppress

from shared_models.util.text import printable

_PACKAGES = ("shared_models", "edge_client", "gateway", "cloud_server", "simulations", "fedids")

LOSSES = logging.getLogger("shared_models.losses")
"""For data that is lost, or state that was damaged and is rebuilt. A node's status shows these
for a week, also to its parent, so they may name a file but never quote one."""


class _StandardError(logging.Handler):
    """Looks the stream up for each record, since a progress bar replaces it while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        text = self.format(record)
        lines = text.splitlines() if record.exc_info else [text]
        with suppress(OSError):  # a log on a full disk must not stop the node
            print("\n".join(map(printable, lines)), file=sys.stderr, flush=True)


def log_to_standard_error(*, with_times: bool = False) -> None:
    """A resident node also tells what goes well, and when."""
    handler = _StandardError()
    if with_times:
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    for package in _PACKAGES:
        logger = logging.getLogger(package)
        logger.handlers = [handler]
        logger.setLevel(logging.INFO if with_times else logging.WARNING)
