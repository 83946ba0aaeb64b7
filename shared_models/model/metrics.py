"""Scores from a confusion matrix, which is a sum and so can be gathered across edges."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from shared_models.flows.classes import ClassList

Confusion = NDArray[np.int64]


class ClassScores(BaseModel):
    precision: float
    recall: float
    f1: float
    support: int


class Scores(BaseModel):
    """Fractions. A rate is None where no row could count towards it."""

    macro_f1: float
    """Over the classes that are present or predicted, as scikit-learn has it."""
    attack_recall: float | None
    """Attack rows given any attack class."""
    false_positive_rate: float | None
    """Benign rows given any attack class."""
    accuracy: float
    weighted_f1: float
    macro_precision: float
    macro_recall: float
    weighted_precision: float
    """Weighted recall is the accuracy."""
    mcc: float
    """Matthews's correlation coefficient, from -1 to 1."""
    rows: int
    per_class: dict[str, ClassScores]
    confusion: list[list[int]]
    """True classes by predicted classes, in the order of ``per_class``."""

    @classmethod
    def of(cls, confusion: Confusion, names: Sequence[str], benign: NDArray[np.bool_]) -> Self:
        hits, support, predicted = np.diag(confusion), confusion.sum(axis=1), confusion.sum(axis=0)
        precision = hits / np.maximum(predicted, 1)
        recall = hits / np.maximum(support, 1)
        f1 = 2 * hits / np.maximum(support + predicted, 1)
        alarms = confusion[:, ~benign].sum(axis=1)
        counted = support + predicted > 0
        return cls(
            macro_f1=f1[counted].mean(),
            macro_precision=precision[counted].mean(),
            macro_recall=recall[counted].mean(),
            weighted_precision=(precision * support).sum() / support.sum(),
            mcc=_matthews(confusion),
            attack_recall=rate(alarms[~benign].sum(), support[~benign].sum()),
            false_positive_rate=rate(alarms[benign].sum(), support[benign].sum()),
            accuracy=hits.sum() / support.sum(),
            weighted_f1=(f1 * support).sum() / support.sum(),
            rows=int(support.sum()),
            per_class={
                name: ClassScores(
                    precision=precision[i], recall=recall[i], f1=f1[i], support=int(support[i])
                )
                for i, name in enumerate(names)
            },
            confusion=confusion.tolist(),
        )

    @classmethod
    def if_any(cls, confusion: Confusion, classes: ClassList) -> Self | None:
        """None for a confusion matrix of no rows."""
        return cls.of(confusion, classes.names, classes.benign) if confusion.any() else None


def selection_score(scores: Scores) -> float:
    """What models and thresholds are chosen by.

    Macro-F1 alone would accept many false alarms for a few hits in a rare class.
    """
    return scores.macro_f1 + scores.accuracy - (scores.false_positive_rate or 0) / 2


def has_far_more_errors(scores: Scores, than: Scores) -> bool:
    """Macro-F1 turns on a few rows of a rare class, which one edge can invent. This does not."""
    return 1 - scores.accuracy > 1.5 * (1 - than.accuracy) + 0.01


def is_improvement(new: Scores, old: Scores) -> bool:
    return selection_score(new) > selection_score(old) and not has_far_more_errors(new, old)


def _matthews(confusion: Confusion) -> float:
    shares = confusion / confusion.sum()
    true, predicted = shares.sum(axis=1), shares.sum(axis=0)
    spread = (1 - true @ true) * (1 - predicted @ predicted)
    return float((shares.trace() - true @ predicted) / spread**0.5) if spread > 1e-24 else 0.0


def count_confusion(
    true: NDArray[np.int64], predicted: NDArray[np.int64], classes: int
) -> Confusion:
    """Rows with no true class are left out."""
    known = true >= 0
    cells = true[known] * classes + predicted[known]
    return np.bincount(cells, minlength=classes * classes).reshape(classes, classes)


def rate(hits: int | np.integer, total: int | np.integer) -> float | None:
    return float(hits / total) if total else None
