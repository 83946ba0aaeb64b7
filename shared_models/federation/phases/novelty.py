"""The novelty threshold: a median of the edges' own thresholds, which travels as a sum of votes.

Each edge has one vote, whatever its size: the score that the wanted share of its held-out benign
flows reach. With many flows that vote is too high as often as too low. With few it is only their
highest score, which is mostly too low. So a vote comes with its chance of being too high, and the
sum of the chances says how many votes should lie above the threshold.
"""

import numpy as np
from numpy.typing import NDArray

from shared_models.federation.messages import ArraySpec, Reply, Request
from shared_models.federation.phase import Ask, EdgeContext, Phase
from shared_models.federation.phases.profile import is_benign, split_for_novelty
from shared_models.federation.reply_checks import ROUNDING, check_counts
from shared_models.model.novelty import novelty_scores
from shared_models.model.spec import ModelSpec
from shared_models.model.weights import Arrays

CANDIDATES = 2.0 ** np.arange(-8, 16, 1 / 16)
"""The thresholds that an edge can vote for."""
_EVEN_CHANCE = 0.5
_FEWEST_ROWS = 10
_MAJORITY_FROM = 2.5 * _EVEN_CHANCE
"""With less summed chance than this, the votes are worth no more than those of two large edges."""


def ask_for_novelty_threshold(ask: Ask, spec: ModelSpec, fitted: Arrays) -> float | None:
    """``fitted`` is the novelty score. None if the edges have too few benign rows."""
    sums, rate = ask(NOVELTY, fitted).arrays, spec.settings.alert.novelty_rate
    return elect_threshold(sums["votes"], sums["chances"].item(), rate)


def cast_vote(scores: NDArray[np.float32], rate: float) -> tuple[NDArray[np.int64], float]:
    """The votes for each candidate, and the chance. An edge with no scores has no vote."""
    votes = np.zeros(len(CANDIDATES), np.int64)
    if len(scores):
        own = np.quantile(scores, 1 - rate, method="median_unbiased")
        votes[np.searchsorted(CANDIDATES[:-1], own, side="right")] = 1
    return votes, _chance_of_too_high(len(scores), rate)


def elect_threshold(votes: NDArray[np.int64], chances: float, rate: float) -> float | None:
    """Takes the sums. Of several votes, neither the highest nor the lowest can win alone."""
    count = int(votes.sum())
    if not count or chances < _chance_of_too_high(_FEWEST_ROWS, rate):
        return None
    if count == 1:
        return float(CANDIDATES[votes.argmax()])
    votes = votes.copy()
    if chances < _MAJORITY_FROM:
        # Either of two edges may be the odd one, so a usual threshold for this rate votes too.
        votes[np.searchsorted(CANDIDATES[:-1], rate**-0.5 if rate else np.inf)] += 1
    rank = np.clip(int(chances) + 1, 2, votes.sum() - 1)
    return float(CANDIDATES[::-1][np.searchsorted(votes[::-1].cumsum(), rank)])


def _chance_of_too_high(rows: int, rate: float) -> float:
    return min(1 - (1 - rate) ** rows, _EVEN_CHANCE)


def _answer(edge: EdgeContext[object], request: Request) -> Reply:
    spec = request.spec
    flows = split_for_novelty(edge, spec).validation
    benign = np.flatnonzero(is_benign(spec, spec.classes.targets(flows)))
    parts = spec.encoder.in_parts(flows, benign)
    scores = np.concatenate([novelty_scores(request.arrays, part) for _, part in parts])
    votes, chance = cast_vote(scores, spec.settings.alert.novelty_rate)
    return Reply.of_edge(int(votes.sum()), {"votes": votes, "chances": np.array([chance])})


def _reply(request: Request) -> dict[str, ArraySpec]:
    return {
        "votes": ArraySpec(CANDIDATES.shape, np.int64, "counts"),
        "chances": ArraySpec((1,), np.float64, "sums"),
    }


def _check(request: Request, reply: Reply) -> None:
    """In this phase a reply's `rows` is its number of votes."""
    check_counts(reply.arrays["votes"], reply.rows)
    most_chances = (_EVEN_CHANCE + ROUNDING) * reply.rows
    if reply.rows > reply.stats.edges or not 0 <= reply.arrays["chances"][0] <= most_chances:
        raise ValueError("more than one vote for each edge on the novelty threshold")


NOVELTY = Phase(
    message_type="evaluate.novelty",
    rows="both",
    answer=_answer,
    reply=_reply,
    check=_check,
    always_limits_claims=True,  # it is no part of the FedAvg that `mean` reproduces
)
