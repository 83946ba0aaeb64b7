"""Tells a fault that will pass from one that ends a run, and notices when another run may work."""

import time
from collections.abc import Callable

from cloud_server.fleet import Fleet
from cloud_server.publish_decision import Holdings, holdings_fingerprint
from shared_models.federation.round import QuorumError
from shared_models.networks.export import ExportError
from shared_models.util.errors import InputError, RunError

_TOO_SLOW = "before the deadline"
_PASSING = (_TOO_SLOW, "OSError", "No space left", "left each time")
"""In a quorum's error. Why an edge was left out reaches the cloud only as text."""
_SHORTEST_WAIT, _LONGEST_WAIT = 2, 300


def may_pass(error: Exception, fleet: Fleet) -> bool:
    """Of absent or slow nodes and full disks."""
    return isinstance(error, OSError) or (
        isinstance(error, RunError)
        and (not fleet.has_quorum() or any(sign in str(error) for sign in _PASSING))
    )


def with_remedy(error: Exception) -> str:
    text = str(error)
    if isinstance(error, QuorumError) and "NaN" in text:  # so many edges are not all at fault
        return "training diverges to NaN; lower train.learning_rate or server.learning_rate"
    if isinstance(error, QuorumError) and _TOO_SLOW in text:
        return f"{text}; if they are just slow, raise `deadline`"
    if isinstance(error, ExportError):
        return f"{text}; lower train.learning_rate, or choose another `model`"
    if isinstance(error, InputError | RunError | OSError):
        return text
    return (
        f"fedids met an error of its own ({type(error).__name__}); report it with the cloud's log"
    )


class ChangeWatch:
    """Surveys the edges now and then, and at once when a node has come back."""

    def __init__(self, lacked: str, fleet: Fleet, survey: Callable[[], Holdings]) -> None:
        self._lacked, self._fleet, self._survey = lacked, fleet, survey
        self._absent = set(fleet.absent_nodes())
        self._began = self._looked = time.monotonic()
        self._has_returned = False

    def has_changed(self) -> bool:
        """Raises InputError for as long as the edges' flows allow no run."""
        absent, now = set(self._fleet.absent_nodes()), time.monotonic()
        self._has_returned |= bool(self._absent - absent)
        self._absent = absent
        # A survey has every edge read its flows, so a long wait gets few of them.
        pause = min(max((now - self._began) / 10, _SHORTEST_WAIT), _LONGEST_WAIT)
        if not (self._has_returned or now - self._looked >= pause) or not self._fleet.has_quorum():
            return False
        # A node that is back may have been mended, or have left after the run's own survey.
        has_returned, self._has_returned = self._has_returned, False
        try:
            return holdings_fingerprint(self._survey()) != self._lacked or has_returned
        except RunError:
            return False
        finally:
            self._looked = time.monotonic()
