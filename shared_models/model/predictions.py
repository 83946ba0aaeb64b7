"""From logits to a class for each flow, and the choice of the alert threshold."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from shared_models.config.settings import AlertSettings
from shared_models.flows.classes import ClassList
from shared_models.model.metrics import Confusion, Scores

Cuts = NDArray[np.float64]
CUTS = np.linspace(-8, 8, 65)
"""The usual thresholds to choose from, as log-odds of an attack."""
_DOUBLINGS = CUTS[-1] * 2.0 ** np.arange(len(CUTS) - 1)
_HIGHEST_AS_A_SCORE = 20
"""Above these log-odds a score is too near to 1 to give them back."""
_FEWEST_ROWS = 10
_SPARE_ALARMS = 0.005
_SMOOTHING = np.array([1, 2, 3, 2, 1]) / 9


class Predictions(NamedTuple):
    predicted: NDArray[np.int64]
    log_odds: NDArray[np.float32]
    """Of any attack class against any benign one."""

    @classmethod
    def of(
        cls, logits: NDArray[np.float32], benign: NDArray[np.bool_], threshold: float | None = None
    ) -> Self:
        """A flow whose attack score reaches the threshold gets its likeliest attack class.

        Without a threshold, each flow gets its likeliest class of all.
        """
        return cls.at(logits, benign, log_odds_of(threshold))

    @classmethod
    def at(cls, logits: NDArray[np.float32], benign: NDArray[np.bool_], cut: float | None) -> Self:
        """With the threshold as log-odds, which go on where a score rounds to 1."""
        log_odds = _log_sum(logits[:, ~benign]) - _log_sum(logits[:, benign])
        if cut is None:
            return cls(logits.argmax(axis=1), log_odds)
        alarm = log_odds >= np.float32(cut)
        return cls(_likeliest(logits, alarm[:, None] != benign), log_odds)

    @property
    def attack_score(self) -> NDArray[np.float32]:
        """The summed probability of the classes that are not benign."""
        score: NDArray[np.float32] = score_of(self.log_odds)
        return score


def score_of(log_odds: Any) -> Any:
    return np.exp(-np.logaddexp(0, -log_odds))


def log_odds_of(score: float | None) -> float | None:
    return None if score is None else float(np.log(score / (1 - score)))


def score_histogram(
    logits: NDArray[np.float32], true: NDArray[np.int64], benign: NDArray[np.bool_], cuts: Cuts
) -> NDArray[np.int64]:
    """True classes by predicted classes by how many cuts the score reaches.

    Each flow counts twice: under its likeliest benign class, and its likeliest attack class. From
    that follows the confusion matrix at any cut, and histograms of edges add up.
    """
    logits, true = logits[true >= 0], true[true >= 0]
    cells = np.searchsorted(cuts, Predictions.of(logits, benign).log_odds, side="right")
    histogram = np.zeros((len(benign), len(benign), len(cuts) + 1), np.int64)
    for side in (benign, ~benign):
        np.add.at(histogram, (true, _likeliest(logits, side), cells), 1)
    return histogram


class Operating(NamedTuple):
    cut: float
    """The alert threshold, as log-odds."""
    scores: Scores


def as_stored(cut: float | None) -> tuple[float | None, float | None]:
    """The threshold as a score, and also as log-odds if it is too high for a score."""
    if cut is None:
        return None, None
    score = float(1 / (1 + np.exp(-min(cut, _HIGHEST_AS_A_SCORE))))
    return score, cut if cut > _HIGHEST_AS_A_SCORE else None


def selection_score(scores: Scores) -> float:
    """What validation rows choose by. Macro-F1 alone would buy a rare class with false alarms."""
    return scores.macro_f1 + scores.accuracy - (scores.false_positive_rate or 0) / 2


def has_far_more_errors(scores: Scores, than: Scores) -> bool:
    """Macro-F1 turns on a few rows of a rare class, which one edge can invent. This does not."""
    return 1 - scores.accuracy > 1.5 * (1 - than.accuracy) + 0.01


def choose_threshold(
    histogram_at: Callable[[Cuts], NDArray[np.int64]],
    classes: ClassList,
    most_false_positives: float | None,
) -> Operating | None:
    """The lowest threshold within the given false-positive rate, or else the one that scores best.

    None without rows. Only a rate that the usual cuts miss costs more than one histogram.
    """

    def scores_at(cuts: Cuts) -> list[Scores]:
        confusions = confusions_of(histogram_at(cuts), classes.benign)
        return [Scores.of(c, classes.names, classes.benign) for c in confusions if c.any()]

    if not (scores := scores_at(CUTS)):
        return None
    benign_rows = _benign_rows(scores[0], classes)
    attack_rows = scores[0].rows - benign_rows
    if benign_rows < _FEWEST_ROWS or (attack_rows < _FEWEST_ROWS and most_false_positives is None):
        best = len(CUTS) // 2  # one kind of row alone would drive the threshold to an extreme
    elif most_false_positives is not None:
        return (
            _lowest_within(most_false_positives, CUTS, scores)
            or _above_the_usual_cuts(most_false_positives, scores_at)
            or Operating(float(CUTS[-1]), scores[-1])
        )
    else:
        # Smoothed, so that no single row decides. Among equals, the one nearest to even odds.
        padded = np.pad([selection_score(s) for s in scores], len(_SMOOTHING) // 2, mode="edge")
        merits = np.convolve(padded, _SMOOTHING, "valid") - 1e-4 * np.abs(CUTS)
        surest = max(scores, key=lambda s: s.accuracy)
        best = int(
            np.argmax(np.where([has_far_more_errors(s, surest) for s in scores], -np.inf, merits))
        )
        # Validation rows hold no unseen attack, and those score lower. So spend a few alarms.
        while CUTS[best] > 0 and (scores[best - 1].false_positive_rate or 0) <= _SPARE_ALARMS:
            best -= 1
    return Operating(float(CUTS[best]), scores[best])


def _lowest_within(rate: float, cuts: Cuts, scores: list[Scores]) -> Operating | None:
    points = map(Operating, cuts.tolist(), scores)
    return next((p for p in points if (p.scores.false_positive_rate or 0) <= rate), None)


def _above_the_usual_cuts(
    rate: float, scores_at: Callable[[Cuts], list[Scores]]
) -> Operating | None:
    """Finds the power of two first, and then looks closely beneath it."""

    def among(high: Cuts) -> Operating | None:
        # Parents compare their children's errors at even odds, so that cut is always there.
        return _lowest_within(rate, high, scores_at(np.append(0, high))[1:])

    rough = among(_DOUBLINGS)
    return rough and (among(np.linspace(rough.cut / 2, rough.cut, len(CUTS))[1:]) or rough)


def why_rate_is_unmet(
    alert: AlertSettings, classes: ClassList, validation: Scores | None
) -> str | None:
    """None if `alert.false_positive_rate` holds on the validation rows, or was not asked for."""
    if (rate := alert.false_positive_rate) is None or classes.benign.all():
        return None
    if not (alert.threshold and classes.can_take_a_threshold):
        why = "the model has no threshold, which needs `alert.threshold` and at most 100 classes"
    elif validation is None or _benign_rows(validation, classes) < _FEWEST_ROWS:
        why = f"it needs {_FEWEST_ROWS} benign validation rows; label more benign flows"
    elif (got := validation.false_positive_rate or 0) > rate:
        why = f"{got:.2%} of benign validation rows pass every threshold; lower train.learning_rate"
    elif validation.attack_recall == 0:
        return f"at alert.false_positive_rate {rate:g} the model finds no attack; raise that rate"
    else:
        return None
    return f"alert.false_positive_rate {rate:g} is not met: {why}"


def _benign_rows(scores: Scores, classes: ClassList) -> int:
    return int(np.array(scores.confusion)[classes.benign].sum())


def confusions_of(histogram: NDArray[np.int64], benign: NDArray[np.bool_]) -> Confusion:
    """One for each cut."""
    below = np.moveaxis(histogram.cumsum(axis=2), 2, 0)
    return np.where(benign, below, below[-1] - below)[:-1]


def _likeliest(logits: NDArray[np.float32], allowed: NDArray[np.bool_]) -> NDArray[np.int64]:
    best: NDArray[np.int64] = np.where(allowed, logits, -np.inf).argmax(axis=1)
    return best


def _log_sum(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    """Of no class at all, a number far below any logit."""
    top = logits.max(axis=1, initial=-1e4)
    total = np.exp(logits - top[:, None]).sum(axis=1)
    result: NDArray[np.float32] = top + np.log(np.maximum(total, 1))
    return result
