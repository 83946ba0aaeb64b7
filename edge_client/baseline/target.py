"""How many false alarms a site accepts."""

from typing import Self

from shared_models.config.settings import Positive, Section, Share

USUAL_RATE = 0.001


class Target(Section):
    """The false alarms that a site will bear: one of these two."""

    false_positive_rate: Share | None = None
    alerts_per_day: Positive | None = None
    """After grouping."""

    @classmethod
    def usual(cls) -> Self:
        return cls(false_positive_rate=USUAL_RATE)

    @property
    def amount(self) -> float:
        return self.alerts_per_day or self.false_positive_rate or 0

    def in_words(self, amount: float | None = None) -> str:
        """The target, or another amount in its unit."""
        amount = self.amount if amount is None else amount
        if self.alerts_per_day:
            return f"{amount:,.0f} alerts a day" if amount >= 100 else f"{amount:.3g} alerts a day"
        return f"{100 * amount:.3g}% false positives"
