"""Tells a transient fault from one that ends a run, and notices when another run may work."""

import time
from collections.abc import Callable

from cloud_server.fleet import Fleet
from cloud_server.publish_decision import Holdings, holdings_fingerprint
from shared_models.federation.absence import Cause
from shared_models.federation.round import QuorumError
from shared_models.model.weights import ExportError
from shared_models.util.errors import InputError, RunError

_TRANSIENT = Cause.LATE | Cause.KEPT_LEAVING | Cause.SYSTEM_ERROR
_SHORTEST_WAIT, _LONGEST_WAIT = 2, 300


def is_transient(error: Exception, fleet: Fleet) -> bool:
    """Whether trying again may work, as it may after absent or slow nodes, or a full disk."""
    return isinstance(error, OSError) or (
        isinstance(error, RunError) and (not fleet.has_quorum() or _has_cause(error, _TRANSIENT))
    )


def explain_failure(error: Exception) -> str:
    """The error's message for the operator, with what to do about it."""
    text = str(error)
    if _has_cause(error, Cause.DIVERGED):  # with this many edges, the settings are at fault
        return "training diverges to NaN; lower train.learning_rate or server.learning_rate"
    if _has_cause(error, Cause.LATE):
        return f"{text}; if they are just slow, raise `deadline`"
    if isinstance(error, ExportError):
        return f"{text}; lower train.learning_rate, or choose another `model`"
    if isinstance(error, InputError | RunError | OSError):
        return text
    return (
        f"fedids met an error of its own ({type(error).__name__}); report it with the cloud's log"
    )


def _has_cause(error: Exception, causes: Cause) -> bool:
    return isinstance(error, QuorumError) and bool(error.cause & causes)


class ChangeWatcher:
    """Notices when the edges have changed after a failed run, so that another run may work.

    It surveys them at growing intervals, and at once when a node has come back.
    """

    def __init__(self, fingerprint: str, fleet: Fleet, survey: Callable[[], Holdings]) -> None:
        self._fingerprint, self._fleet, self._survey = fingerprint, fleet, survey
        self._absent = set(fleet.absent_nodes())
        self._began = self._last_survey = time.monotonic()
        self._has_returned = False

    def has_changed(self) -> bool:
        """Whether flows changed or a node returned. Raises InputError while no run is possible."""
        absent, now = set(self._fleet.absent_nodes()), time.monotonic()
        self._has_returned |= bool(self._absent - absent)
        self._absent = absent
        # A survey makes every edge read its flows, so the pause grows with the time waited.
        pause = min(max((now - self._began) / 10, _SHORTEST_WAIT), _LONGEST_WAIT)
        if (
            not (self._has_returned or now - self._last_survey >= pause)
            or not self._fleet.has_quorum()
        ):
            return False
        # A node that is back may have been repaired, or have left after the run's own survey.
        has_returned, self._has_returned = self._has_returned, False
        try:
            return holdings_fingerprint(self._survey()) != self._fingerprint or has_returned
        except RunError:
            return False
        finally:
            self._last_survey = time.monotonic()
