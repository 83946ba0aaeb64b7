"""Tests whether a new model is much worse than the old, by their confusion matrices.

Both matrices come from the same rows. A difference must be both large and statistically
significant, so that noise does not hold a model back.
"""

from collections.abc import Collection, Mapping

import numpy as np
from scipy.stats import binom, hypergeom

from shared_models.flows.classes import ClassList
from shared_models.model.metrics import Confusion

LEARNED_RECALL = 0.5
"""The recall from which an attack counts as learned."""
_MAX_RECALL_DROP = 0.1
_MAX_MISCLASSIFIED_RISE = 0.25
_MAX_RATE_RISE, _RATE_MARGIN, _RATE_MARGIN_WITH_NEW_ATTACK = 0.02, 0.005, 0.03
"""Limits on the rise of the false-positive rate, as shares of the benign rows."""
_SIGNIFICANCE_LEVEL = 0.05


def alarm_counts(confusion: Confusion, classes: ClassList) -> dict[str, tuple[int, int]]:
    """For each class, count the rows that were predicted as any attack, and all its rows."""
    alarms, rows = confusion[:, ~classes.benign].sum(axis=1), confusion.sum(axis=1)
    return {name: (int(alarms[at]), int(rows[at])) for at, name in enumerate(classes.names)}


def attack_recalls(confusion: Confusion, classes: ClassList) -> dict[str, float]:
    """Return the recall of each attack that has rows. Any attack class counts as a detection."""
    counts = zip(alarm_counts(confusion, classes).items(), classes.benign, strict=True)
    return {name: found / rows for (name, (found, rows)), benign in counts if rows and not benign}


def lost_attacks(new: Confusion, classes: ClassList, before: Mapping[str, float]) -> list[str]:
    """Describe each attack whose recall has fallen well below its value in ``before``."""
    reasons = []
    for name, (found, rows) in alarm_counts(new, classes).items():
        earlier = round(before.get(name, 0) * rows)
        # A rare attack has too few rows for significance, so losing half of them is enough.
        is_halved = earlier >= LEARNED_RECALL * rows and 2 * found <= earlier
        if earlier - found > _MAX_RECALL_DROP * rows and (
            is_halved or _is_significantly_fewer(found, earlier, rows)
        ):
            reasons.append(f"it finds {found} of {rows} flows of {name}, down from {earlier}")
    return reasons


def more_false_alarms(
    old: Confusion, new: Confusion, classes: ClassList, target_rate: float | None
) -> list[str]:
    """Describe a significant rise of the false-positive rate beyond what is allowed.

    The rate may grow by half, up to a cap, plus a margin. The margin is wider if the new model has
    learned another attack. A rate up to ``target_rate`` is always allowed.
    """
    benign = classes.benign
    rows = int(old[benign].sum())
    before, after = (int(confusion[benign][:, ~benign].sum()) for confusion in (old, new))
    recalls = zip(
        attack_recalls(old, classes).values(), attack_recalls(new, classes).values(), strict=True
    )
    has_learned = any(then < LEARNED_RECALL <= now for then, now in recalls)
    margin = _RATE_MARGIN_WITH_NEW_ATTACK if has_learned else _RATE_MARGIN
    rate = before / max(rows, 1)
    allowed = min(max(rate + min(rate / 2, _MAX_RATE_RISE) + margin, target_rate or 0), 1)
    if after > before and binom.sf(after - 1, rows, allowed) < _SIGNIFICANCE_LEVEL:
        return [f"its false alarms jump from {before} to {after} of {rows} benign flows"]
    return []


def more_misclassified(
    old: Confusion, new: Confusion, classes: ClassList, known: Collection[str]
) -> list[str]:
    """Describe a large rise in how often the ``known`` attacks are taken for each other.

    The attacks are counted together, because two that look alike often trade rows.
    """
    is_known = np.isin(classes.names, list(known))
    rows = int(old[is_known].sum())
    before, after = (
        int(c[is_known][:, is_known].sum() - np.diag(c)[is_known].sum()) for c in (old, new)
    )
    if after - before > _MAX_MISCLASSIFIED_RISE * rows and _is_significantly_fewer(
        before, after, rows
    ):
        return [f"it takes {after} of {rows} attack flows for another attack, up from {before}"]
    return []


def _is_significantly_fewer(fewer: int, more: int, rows: int) -> bool:
    """Apply Fisher's one-sided exact test to two counts that are each out of ``rows``."""
    return bool(hypergeom.cdf(fewer, 2 * rows, fewer + more, rows) < _SIGNIFICANCE_LEVEL)
