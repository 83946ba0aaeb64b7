"""What a baseline says of itself, for `fedids calibrate` and `fedids status` on its box."""

from datetime import UTC, datetime
from typing import Literal

from edge_client.baseline.target import Target
from shared_models.config.settings import Section

Origin = Literal["calibration", "data", "store", "log"]
"""`fedids calibrate`, an edge's `data`, its store of recent flows, or a log that is followed."""
_STEADY, _SHOWN = 2, 10


def span_in_words(days: float) -> str:
    units = (("days", 1), ("hours", 24), ("minutes", 1440), ("seconds", 86_400))
    unit, count = next(((u, n) for u, n in units if days * n >= 2), units[-1])
    return f"{days * count:.3g} {unit}"


class Learned(Section):
    """A behaviour that raised alerts, and then became normal."""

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

    def in_words(self) -> str:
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
    """That the flows cover."""
    devices: int
    """That have a baseline of their own."""
    threshold: float
    target: Target
    chosen: Target | None = None
    """By `fedids calibrate`. It is here too in case `calibration.json` is damaged."""
    flagged: int
    """Of its flows, each scored by a baseline that has not seen it."""
    alerts_per_day: float | None
    """That those give."""
    vouched_for: float
    """The most false alarms that so small a sample leaves likely, in the target's unit."""
    raised_cut: float | None = None
    """The classifier's log-odds threshold, if the target needed it above the run's."""
    learned: tuple[Learned, ...] = ()
    """The latest first."""
    learned_in_all: int = 0
    waiting: int = 0
    """Benign-labelled flows that are new, and not learned yet."""

    @property
    def shortfall(self) -> str | None:
        """How far a short sample can vouch for the target."""
        if self.vouched_for <= _STEADY * self.target.amount:
            return None
        needed = 3 / self.target.amount
        more = span_in_words(needed) if self.target.alerts_per_day else f"{needed:,.0f} flows"
        return (
            f"The sample is short for {self.target.in_words()}: it can vouch only for"
            f" {self.target.in_words(self.vouched_for)}. It would take about {more} to vouch for"
            " twice the target."
        )

    def in_words(self) -> list[str]:
        span = f" over {span_in_words(self.days)}" if self.days else ""
        expected = self.alerts_per_day if self.target.alerts_per_day else self.flagged / self.flows
        lines = [
            f"Baseline: about {self.flows:,} benign flows{span}, with {self.devices} devices known."
            f" It expects {self.target.in_words(expected)}; its target is {self.target.in_words()}."
        ]
        lines += [self.shortfall] if self.shortfall else []
        if self.raised_cut is not None:
            lines.append(
                f"For that, the classifier's threshold rose to log-odds {self.raised_cut:.3g}."
            )
        if self.waiting:
            lines.append(
                f"{self.waiting:,} recent flows under a benign rule are new, and not learned."
            )
        lines += [f"Learned as normal: {one.in_words()}." for one in self.learned[:_SHOWN]]
        if (more := self.learned_in_all - _SHOWN) > 0:
            lines.append(f"{more:,} more were learned before; --json has the latest hundred.")
        return lines
