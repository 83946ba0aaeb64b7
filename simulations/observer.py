"""The callbacks through which a caller follows a run."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cloud_server.history import RefitRecord, RoundRecord
    from simulations.scenario import Scenario


class Observer:
    """Ignores every event. Subclasses show progress."""

    shows_read_progress = False
    """Whether to show a progress bar while the data is read."""

    def run_started(self, scenario: Scenario) -> None:
        pass

    def round_done(self, record: RoundRecord) -> None:
        pass

    def refit_advanced(self, record: RefitRecord) -> None:
        pass
