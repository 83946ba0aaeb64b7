"""The alert threshold: edges send histograms of the attack scores of their validation rows."""

from collections.abc import Iterator

import numpy as np

from shared_models.federation.aggregation.replies import RoundReplies
from shared_models.federation.aggregation.sums import (
    Contribution,
    add_replies,
    allowance,
    errors_in,
)
from shared_models.federation.family import ModelFamily
from shared_models.federation.messages import ArraySpec, Reply, Request
from shared_models.federation.phase import Ask, EdgeContext, Phase
from shared_models.federation.phases.validate import ask_for_confusion, score_validation_rows
from shared_models.federation.reply_checks import check_counts
from shared_models.model.spec import ModelSpec
from shared_models.model.threshold import (
    CUTS,
    Cuts,
    Histogram,
    OperatingPoint,
    choose_operating_point,
    confusions_of,
    score_histogram,
)
from shared_models.model.weights import Arrays

_COUNTS_PER_ROW = 2
_ALLOWED_FALSE_ALARM_RATE = 0.0025


def ask_for_operating_point(ask: Ask, spec: ModelSpec, weights: Arrays) -> OperatingPoint | None:
    """Chooses the threshold, and scores the weights at it. None without validation rows."""

    def histogram_at(cuts: Cuts) -> Histogram:
        other_cuts = {} if cuts is CUTS else {"cuts": cuts}
        return ask(THRESHOLD, weights | other_cuts).arrays["histogram"]

    return choose_operating_point(spec, histogram_at, lambda: ask_for_confusion(ask, weights))


def _cuts_of(request: Request) -> Cuts:
    """A request may name higher cuts than the usual ones."""
    return request.arrays.get("cuts", CUTS)


def _answer(edge: EdgeContext[ModelFamily], request: Request) -> Reply:
    logits, targets = score_validation_rows(edge, request)
    histogram = score_histogram(logits, targets, request.spec.classes.benign, _cuts_of(request))
    return Reply.of_edge(len(targets), {"histogram": histogram})


def _reply(request: Request) -> dict[str, ArraySpec]:
    classes = len(request.spec.classes)
    return {"histogram": ArraySpec((classes, classes, len(CUTS) + 1), np.int64, "counts")}


def _check(request: Request, reply: Reply) -> None:
    check_counts(reply.arrays["histogram"], _COUNTS_PER_ROW * reply.rows)


def _contributions(replies: RoundReplies) -> Iterator[Contribution]:
    """The errors at even odds, and the false alarms at each higher cut if a rate is asked for."""
    benign = replies.request.spec.classes.benign
    even_odds = np.searchsorted(_cuts_of(replies.request), 0)
    at_even_odds, alarms = [], []
    for histogram in replies.arrays("histogram"):
        confusions = confusions_of(histogram, benign)[even_odds:]
        at_even_odds.append(confusions[0].astype(np.float64))
        alarms.append(confusions[:, benign][:, :, ~benign].sum(axis=(1, 2), dtype=np.float64))
    yield errors_in(replies, np.array(at_even_odds))
    if replies.request.settings.alert.false_positive_rate is not None:
        allowed = allowance(replies, _ALLOWED_FALSE_ALARM_RATE, only_benign=True)
        yield Contribution("false alarms", np.array(alarms), allowed)


THRESHOLD = Phase(
    message_type="evaluate.histogram",
    rows="validation",
    answer=_answer,
    reply=_reply,
    check=_check,
    reduce=lambda replies: add_replies(replies, _contributions(replies)),
)
