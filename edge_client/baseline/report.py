"""A baseline's report, which `fedids calibrate` and `fedids status` show on its box."""

from datetime import UTC, datetime
from typing import Literal

from edge_client.baseline.target import Target
from shared_models.config.settings import Section
from shared_models.util.durations import DAY

Origin = Literal["calibration", "data", "store", "log"]
"""Where a sample's flow came from: `fedids calibrate`, an edge's `data`, its store of recent
flows, or a followed log."""
_BOUND_TOLERANCE, _LEARNED_SHOWN = 2, 10


def format_days(days: float) -> str:
    units = (("days", 1), ("hours", 24), ("minutes", 1440), ("seconds", DAY))
    unit, count = next(((u, n) for u, n in units if days * n >= 2), units[-1])
    return f"{days * count:.3g} {unit}"


class LearnedBehaviour(Section):
    """A behaviour that raised alerts, and was then learned as normal."""

    source: str | None
    destination: str | None
    destinations: int
    protocol: str | None
    port: int | None
    ports: int
    flows: int
    first_seen: float
    last_seen: float
    why: Literal["it went on", "it is labelled benign"]

    def describe(self) -> str:
        hosts, ports = (f" and {n - 1} more" * (n > 1) for n in (self.destinations, self.ports))
        port = "" if self.port is None else f" port {self.port}{ports}"
        first, last = (datetime.fromtimestamp(t, UTC) for t in (self.first_seen, self.last_seen))
        return (
            f"{self.source} to {self.destination}{hosts}, {self.protocol}{port}, about"
            f" {self.flows:,} flows from {first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M} UTC,"
            f" as {self.why}"
        )


class BaselineReport(Section):
    origins: tuple[Origin, ...]
    fitted_at: float
    flows: int
    days: float | None
    """The time that the flows cover."""
    devices: int
    """The number of devices that have examples of their own."""
    threshold: float
    target: Target
    chosen: Target | None = None
    """The target given to `fedids calibrate`, in case `calibration.json` is damaged."""
    flagged: int
    """How many of the flows are flagged when each is held out of the baseline."""
    alerts_per_day: float | None
    """The alerts that the flagged flows raise, after grouping."""
    vouched_for: float
    """The 95% upper bound on false alarms, in the target's unit."""
    raised_cut: float | None = None
    """The classifier's log-odds threshold, if the target raised it above the run's."""
    learned: tuple[LearnedBehaviour, ...] = ()
    """The latest of the learned behaviours, newest first."""
    learned_in_all: int = 0
    waiting: int = 0
    """The number of flows that are labelled benign, but are new and not learned yet."""

    @property
    def short_sample_note(self) -> str | None:
        """A warning for the operator, if the sample is too short to confirm the target."""
        if self.vouched_for <= _BOUND_TOLERANCE * self.target.amount:
            return None
        needed = 3 / self.target.amount
        more = format_days(needed) if self.target.alerts_per_day else f"{needed:,.0f} flows"
        return (
            f"The sample is too short to confirm {self.target.describe()}: the true figure may be"
            f" up to {self.target.describe(self.vouched_for)}. It would take about {more} to bring"
            " that bound down to twice the target."
        )

    def describe(self) -> list[str]:
        span = f" over {format_days(self.days)}" if self.days else ""
        expected = self.alerts_per_day if self.target.alerts_per_day else self.flagged / self.flows
        lines = [
            f"Baseline: about {self.flows:,} benign flows{span}, with {self.devices} devices known."
            f" It expects {self.target.describe(expected)}; its target is {self.target.describe()}."
        ]
        lines += [self.short_sample_note] if self.short_sample_note else []
        if self.raised_cut is not None:
            lines.append(
                f"To meet it, the classifier's threshold rose to log-odds {self.raised_cut:.3g}."
            )
        if self.waiting:
            lines.append(
                f"{self.waiting:,} recent flows under a benign rule are new, and not learned yet."
            )
        lines += [f"Learned as normal: {one.describe()}." for one in self.learned[:_LEARNED_SHOWN]]
        if (more := self.learned_in_all - _LEARNED_SHOWN) > 0:
            lines.append(f"{more:,} more were learned before; --json has the latest hundred.")
        return lines
