"""The kinds of round: for each, what a valid reply is and how replies are merged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shared_models import novelty
from shared_models.federation.aggregation import summed, weighted_mean
from shared_models.federation.messages import Arrays, Reply, Request, Totals
from shared_models.flows.survey import Survey
from shared_models.profile import COUNTS, counts_shape
from shared_models.verdicts import CUTS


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
    _check_counts("confusion", (classes, classes), reply.rows, reply)


def _check_histogram(request: Request, reply: Reply) -> None:
    classes = len(request.blueprint.classes)
    _check_counts("histogram", (classes, classes, len(CUTS) + 1), 2 * reply.rows, reply)


def _check_counts(name: str, shape: tuple[int, ...], total: int, reply: Reply) -> None:
    _check_arrays({name: np.empty(shape, np.int64)}, reply)
    _check_total(reply.arrays[name], total)


def _check_total(counts: NDArray[np.int64], total: int) -> None:
    if counts.min() < 0 or counts.sum(dtype=np.float64) != total:
        raise ValueError("counts that are negative or do not add up to its rows")


def _check_gradients(request: Request, reply: Reply) -> None:
    layers = request.arrays["layers"]
    expected = {"loss": np.empty(len(layers)), "gradient": layers}
    if request.arrays["wants-curvature"]:
        expected["curvature"] = np.empty((*layers.shape[1:], layers.shape[2]), np.float32)
    _check_arrays(expected, reply)


def _check_profile(request: Request, reply: Reply) -> None:
    expected: Arrays = {COUNTS: np.empty(counts_shape(request.blueprint), np.int64)}
    if request.arrays:
        expected["moments"] = np.empty(novelty.moments_shape(request.arrays), np.float32)
    _check_arrays(expected, reply)
    _check_total(reply.arrays[COUNTS], reply.rows * expected[COUNTS].shape[1])


def _check_novelty(request: Request, reply: Reply) -> None:
    _check_counts("histogram", (len(novelty.CUTS) + 1,), reply.rows, reply)


SURVEY = Phase("query.survey", _check_survey, summed)
TRAIN = Phase("train.default", _check_weights, weighted_mean)
VALIDATE = Phase("evaluate.default", _check_confusion, summed)
REFIT = Phase("train.refit", _check_gradients, summed)
HISTOGRAM = Phase("evaluate.histogram", _check_histogram, summed)
PROFILE = Phase("query.profile", _check_profile, summed)
NOVELTY = Phase("evaluate.novelty", _check_novelty, summed)
PHASES = (SURVEY, TRAIN, VALIDATE, REFIT, HISTOGRAM, PROFILE, NOVELTY)
