"""The result of one job, as `outcome.json` stores it."""

import hashlib
from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from cloud_server.checkpoint import Progress
from cloud_server.history import RoundRecord
from cloud_server.stages import Traffic, estimated_seconds
from shared_models.flows.spelling import spelling_key
from shared_models.model.metrics import ClassScores
from simulations.scores import TestScores

OUTCOME_FILE = "outcome.json"
SCORES = {
    "macro_f1": "Macro-F1",
    "false_positive_rate": "False positives",
    "attack_recall": "Attack recall",
    "accuracy": "Accuracy",
    "macro_precision": "Macro precision",
    "macro_recall": "Macro recall",
    "weighted_precision": "Weighted precision",
    "weighted_recall": "Weighted recall",
    "weighted_f1": "Weighted F1",
    "mean_average_precision": "mAP",
    "mcc": "MCC",
    "roc_auc": "ROC-AUC",
    "recall_at_1_percent_fpr": "Recall at 1% FPR",
    "unseen_recall": "Unseen attacks",
    "worst_edge_accuracy": "Worst edge",
}
Measures = dict[str, float | None]


class EdgeScores(BaseModel):
    """The scores of the model that an edge ends up with."""

    rows: int
    """The number of the edge's training rows."""
    own_accuracy: float | None
    """The accuracy on the test rows, weighted to the edge's own mix of classes. It is None if none
    of those classes is tested."""
    macro_f1: float
    """The macro-F1 on all the test rows."""


class Point(BaseModel):
    """One point of a learning curve."""

    round: int
    """The cloud round, counting from 1."""
    passes: int
    """The rounds of training on the edges so far, which is `round` times `gateway_rounds`."""
    macro_f1: float
    """The validation macro-F1 in that round."""


class Outcome(BaseModel):
    """The result of one run of a comparison, which is one row of `results.csv`."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    format_version: int = 1
    """The version of the format of `outcome.json`."""
    panel: str = ""
    """The title of the panel that it belongs to. It is empty if there is only one."""
    position: float | None = None
    """The value of the swept setting, or None without a sweep."""
    name: str
    """The name of the model, or of the study's variant."""
    arm: str
    """How it was trained: `centralised`, `local-only`, `flat`, `three-tier` or `deployed`."""
    seed: int
    """The run's seed."""
    data: str
    """A description of the data and the test rows."""
    scores: Measures
    """The test scores, such as `macro_f1`, by their column in `results.csv`. For the local-only arm
    they are means over the edges' models."""
    costs: Measures
    """The time, memory and bytes that the run took, by their column in `results.csv`."""
    per_class: dict[str, ClassScores]
    """The test scores of each class."""
    per_edge: dict[str, EdgeScores]
    """The scores of each edge's model."""
    curve: list[Point] = []
    """The learning curve. It is empty for classical models and the local-only arm."""
    refit_curve: dict[int, float] = {}
    """The validation macro-F1 after each number of the refit's round trips."""
    test_set: str
    """A hash that is equal for outcomes with the same test rows."""
    hits: bytes | None = None
    """A bit for each test row, set if it was classified correctly, as `numpy.packbits` packs them.
    It is None for the local-only arm."""


def mean_scores(tests: Sequence[TestScores], per_edge: Mapping[str, EdgeScores]) -> Measures:
    """Average the scores over ``tests``. Only the local-only arm has more than one."""
    rows = [
        dict(test) | {"weighted_recall": test.accuracy, "unseen_recall": test.unseen_attacks.recall}
        for test in tests
    ]
    own = [edge.own_accuracy for edge in per_edge.values() if edge.own_accuracy is not None]
    means = {key: mean_of([row.get(key) for row in rows]) for key in SCORES}
    return means | {"worst_edge_accuracy": min(own, default=None)}


def mean_class_scores(tests: Sequence[TestScores]) -> dict[str, ClassScores]:
    return {
        name: first.model_copy(
            update={
                key: fmean(getattr(test.per_class[name], key) for test in tests)
                for key in ("precision", "recall", "f1")
            }
        )
        for name, first in tests[0].per_class.items()
    }


def edge_scores(test: TestScores, holding: Mapping[str, int]) -> EdgeScores:
    recall = {spelling_key(n): c.recall for n, c in test.per_class.items() if c.support}
    tested = {key: rows for name, rows in holding.items() if (key := spelling_key(name)) in recall}
    right = sum(recall[key] * rows for key, rows in tested.items())
    return EdgeScores(
        rows=sum(holding.values()),
        own_accuracy=right / sum(tested.values()) if any(tested.values()) else None,
        macro_f1=test.macro_f1,
    )


def costs_of(history: Sequence[RoundRecord], progress: Progress) -> Measures:
    stages = progress.stages(history)
    estimate = estimated_seconds(stages)
    refit = progress.finish.refit_history if progress.finish else ()
    return {
        "seconds": sum(stage.seconds for stage in stages),
        "rows_trained": sum(r.rows_trained for r in history) + sum(r.rows_trained for r in refit),
        **Traffic.total(stages).model_dump(),
    } | ({} if estimate is None else {"estimated_seconds": estimate})


def curve_of(history: Sequence[RoundRecord], gateway_rounds: int) -> list[Point]:
    return [
        Point(round=r.round, passes=r.round * gateway_rounds, macro_f1=r.validation.macro_f1)
        for r in history
        if r.validation
    ]


def refit_curve_of(progress: Progress) -> dict[int, float]:
    records = progress.finish.refit_history if progress.finish else ()
    return {r.round_trip: r.validation.macro_f1 for r in records if r.validation}


def identify_test_set(digests: Sequence[str], rows: NDArray[np.int64]) -> str:
    return hashlib.sha256("".join(digests).encode() + rows.astype("<i8").tobytes()).hexdigest()


def mean_of(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
