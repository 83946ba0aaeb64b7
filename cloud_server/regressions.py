"""Whether a new model is much worse than the old, from their confusions on the same rows.

A difference must be both large and unlikely to be chance, so that noise holds nothing back.
"""

from collections.abc import Collection, Mapping

import numpy as np
from scipy.stats import binom, hypergeom

from shared_models.flows.classes import ClassList
from shared_models.model.metrics import Confusion

LEARNED_RECALL = 0.5
"""The recall from which an attack counts as learned."""
_MOST_RECALL_LOST, _MOST_MISNAMED = 0.1, 0.25
_MOST_GROWTH, _SPARE_ALARMS, _ALARMS_FOR_A_NEW_ATTACK = 0.02, 0.005, 0.03
"""Shares of the benign rows."""
_CHANCE = 0.05


def alarm_counts(confusion: Confusion, classes: ClassList) -> dict[str, tuple[int, int]]:
    """For each class, its rows that were given any attack class, and all its rows."""
    alarms, rows = confusion[:, ~classes.benign].sum(axis=1), confusion.sum(axis=1)
    return {name: (int(alarms[at]), int(rows[at])) for at, name in enumerate(classes.names)}


def attack_recalls(confusion: Confusion, classes: ClassList) -> dict[str, float]:
    """Of the attacks that have rows. An alarm counts under whichever attack's name."""
    counts = zip(alarm_counts(confusion, classes).items(), classes.benign, strict=True)
    return {name: found / rows for (name, (found, rows)), benign in counts if rows and not benign}


def lost_attacks(new: Confusion, classes: ClassList, before: Mapping[str, float]) -> list[str]:
    """``before`` has the recalls to keep."""
    reasons = []
    for name, (found, rows) in alarm_counts(new, classes).items():
        earlier = round(before.get(name, 0) * rows)
        # A handful of rows proves little, but an attack must not be lost for want of proof.
        is_halved = earlier >= LEARNED_RECALL * rows and 2 * found <= earlier
        if earlier - found > _MOST_RECALL_LOST * rows and (
            is_halved or _is_surely_fewer(found, earlier, rows)
        ):
            reasons.append(f"it finds {found} of {rows} flows of {name}, down from {earlier}")
    return reasons


def more_false_alarms(
    old: Confusion, new: Confusion, classes: ClassList, asked_rate: float | None
) -> list[str]:
    """The rate may grow by half, and a little. A newly learned attack is worth more than that."""
    benign = classes.benign
    rows = int(old[benign].sum())
    before, after = (int(confusion[benign][:, ~benign].sum()) for confusion in (old, new))
    recalls = zip(
        attack_recalls(old, classes).values(), attack_recalls(new, classes).values(), strict=True
    )
    has_learned = any(then < LEARNED_RECALL <= now for then, now in recalls)
    spare = _ALARMS_FOR_A_NEW_ATTACK if has_learned else _SPARE_ALARMS
    rate = before / max(rows, 1)
    allowed = min(max(rate + min(rate / 2, _MOST_GROWTH) + spare, asked_rate or 0), 1)
    if after > before and binom.sf(after - 1, rows, allowed) < _CHANCE:
        return [f"its false alarms jump from {before} to {after} of {rows} benign flows"]
    return []


def more_misclassified(
    old: Confusion, new: Confusion, classes: ClassList, known: Collection[str]
) -> list[str]:
    """Among the ``known`` attacks, all together: two that look alike may trade rows freely."""
    among = np.isin(classes.names, list(known))
    rows = int(old[among].sum())
    before, after = (int(c[among][:, among].sum() - np.diag(c)[among].sum()) for c in (old, new))
    if after - before > _MOST_MISNAMED * rows and _is_surely_fewer(before, after, rows):
        return [f"it takes {after} of {rows} attack flows for another attack, up from {before}"]
    return []


def _is_surely_fewer(fewer: int, more: int, rows: int) -> bool:
    """Fisher's exact test, one-sided, of two counts that are each out of ``rows``."""
    return bool(hypergeom.cdf(fewer, 2 * rows, fewer + more, rows) < _CHANCE)
