"""How many false alarms a site accepts."""

from typing import Self

from shared_models.config.settings import Positive, Section, Share

DEFAULT_RATE = 0.001


class Target(Section):
    """The false alarms that a site accepts. One of the two fields is set."""

    false_positive_rate: Share | None = None
    alerts_per_day: Positive | None = None
    """Alerts are counted after grouping."""

    @classmethod
    def default(cls) -> Self:
        return cls(false_positive_rate=DEFAULT_RATE)

    @property
    def amount(self) -> float:
        return self.alerts_per_day or self.false_positive_rate or 0

    def describe(self, amount: float | None = None) -> str:
        """The target in words, or another ``amount`` in the target's unit."""
        amount = self.amount if amount is None else amount
        if self.alerts_per_day:
            return f"{amount:,.0f} alerts a day" if amount >= 100 else f"{amount:.3g} alerts a day"
        return f"{100 * amount:.3g}% false positives"
