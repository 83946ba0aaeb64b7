"""Logs to standard error, without the control characters that files or other nodes may send."""

import logging
import sys
from contextlib import suppress

from shared_models.util.text import printable

_PACKAGES = ("shared_models", "edge_client", "gateway", "cloud_server", "simulations", "fedids")

DATA_LOSS = logging.getLogger("shared_models.data_loss")
"""The logger for lost data, and for damaged state that had to be rebuilt. A node's status shows its
messages for a week, also to the node's parent, so they may name a file but must never quote one."""


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, because a progress bar replaces it while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        text = self.format(record)
        lines = text.splitlines() if record.exc_info else [text]
        with suppress(OSError):  # a log on a full disk must not stop the node
            print("\n".join(map(printable, lines)), file=sys.stderr, flush=True)


def log_to_standard_error(*, with_times: bool = False) -> None:
    """Log warnings. With ``with_times``, as for a service, add progress messages and timestamps."""
    handler = _StderrHandler()
    if with_times:
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    for package in _PACKAGES:
        logger = logging.getLogger(package)
        logger.handlers = [handler]
        logger.setLevel(logging.INFO if with_times else logging.WARNING)
