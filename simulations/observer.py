"""How a caller follows a run. This one stays silent."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cloud_server.history import RoundRecord
    from simulations.scenario import Scenario


class Observer:
    shows_reading = False

    def laid_out(self, scenario: Scenario) -> None:
        pass

    def round_done(self, record: RoundRecord) -> None:
        pass
