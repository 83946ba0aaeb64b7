"""The kinds of round: for each, what a valid reply is and how replies are merged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from shared_models.federation.aggregation import summed, weighted_mean
from shared_models.federation.messages import Arrays, Reply, Request, Totals
from shared_models.flows.survey import Survey


@dataclass(frozen=True)
class Phase:
    message_type: str
    """Flower's ``category.action``."""
    check: Callable[[Request, Reply], None]
    """Raises ValueError, with the reason, for a reply that must not be used."""
    merge: Callable[[Sequence[Reply]], Arrays]

    def reduce(self, replies: Sequence[Reply]) -> Reply:
        surveys = [reply.survey for reply in replies if reply.survey is not None]
        return Reply(
            rows=sum(reply.rows for reply in replies),
            arrays=self.merge(replies),
            totals=Totals.total([reply.totals for reply in replies]),
            survey=Survey.total(surveys) if surveys else None,
        )


def _check_arrays(expected: Arrays, reply: Reply) -> None:
    if reply.arrays.keys() != expected.keys():
        raise ValueError("other arrays than were asked for")
    for name, like in expected.items():
        array = reply.arrays[name]
        if array.shape != like.shape:
            raise ValueError(f"a wrong shape in {name}: {array.shape}, not {like.shape}")
        if array.dtype != like.dtype:
            raise ValueError(f"a wrong type in {name}: {array.dtype}, not {like.dtype}")
        if not np.isfinite(array).all():
            raise ValueError(f"NaN or infinity in {name}")


def _check_survey(request: Request, reply: Reply) -> None:
    _check_arrays({}, reply)
    if reply.survey is None:
        raise ValueError("no survey")


def _check_weights(request: Request, reply: Reply) -> None:
    _check_arrays(request.arrays, reply)


def _check_confusion(request: Request, reply: Reply) -> None:
    classes = len(request.blueprint.classes)
    _check_arrays({"confusion": np.empty((classes, classes), np.int64)}, reply)
    confusion = reply.arrays["confusion"]
    if confusion.min() < 0 or confusion.sum(dtype=np.float64) != reply.rows:
        raise ValueError("counts that are negative or do not add up to its rows")


SURVEY = Phase("query.survey", _check_survey, summed)
TRAIN = Phase("train.default", _check_weights, weighted_mean)
VALIDATE = Phase("evaluate.default", _check_confusion, summed)
PHASES = (SURVEY, TRAIN, VALIDATE)
