"""Merges a training round by the tier's rule, and names the updates that stand out."""

from collections.abc import Sequence

import numpy as np

from shared_models.federation.aggregation import rules
from shared_models.federation.aggregation.limits import FEWEST_CHILDREN, Sizes
from shared_models.federation.aggregation.replies import FAR, RoundReplies
from shared_models.federation.aggregation.rules import Vector
from shared_models.federation.messages import Arrays

_LONGEST = 2
"""An update is clipped to this many times the usual length for its rows."""
_LONGEST_OPPOSED, _LONGEST_IN_A_TIE = 0.5, 1
"""One that points against the others' is still heard, as it may be of an attack that is new."""
_OPPOSED = -0.3
"""A cosine."""
_SHORTEST_USUAL = 0.75
"""Adam moves each weight by about its rate. This floor keeps idle children from holding others."""


def merge_updates(siblings: RoundReplies) -> tuple[int, Arrays]:
    start, rows = siblings.request.arrays, siblings.rows
    vectors = [reply.arrays["parameters"] for reply in siblings.replies]
    lengths, cosines = _lengths_and_cosines(start["parameters"], vectors)
    stretch, opposed = lengths / _usual_lengths(siblings, lengths), cosines < _OPPOSED
    is_wild, has_majority = stretch > FAR * _LONGEST, len(vectors) > 2
    siblings.name(is_wild, "its update is far longer than the others'")
    siblings.name(opposed & has_majority, "its update points against the others'")

    rule, hostile = siblings.rule, siblings.hostile
    if len(vectors) < FEWEST_CHILDREN.get(rule, 1):  # some are missing from this round
        rule = "clip"
    weights = rows
    match rule:
        case "mean":
            parameters = rules.weighted_mean(vectors, rows)
        case "clip":
            longest = np.where(
                opposed, _LONGEST_OPPOSED if has_majority else _LONGEST_IN_A_TIE, _LONGEST
            )
            weights, kept = rows * ~is_wild, longest / np.maximum(stretch, longest)
            parameters = rules.clipped_mean(start["parameters"], vectors, weights, kept)
        case "multi-krum":
            weights = rows * rules.krum_choice(vectors, hostile)
            parameters = rules.weighted_mean(vectors, weights)
        case "median":
            parameters = rules.median(vectors)
        case "trimmed-mean":
            parameters = rules.trimmed_mean(vectors, hostile)

    merged = {"parameters": parameters}
    for name in start.keys() - merged.keys():
        statistics = [reply.arrays[name] for reply in siblings.replies]
        if siblings.guarded:
            statistics = list(rules.clamp_statistics(start[name], statistics, hostile))
        merged[name] = rules.weighted_mean(statistics, weights)
    return int(weights.sum()), {name: merged[name].astype(start[name].dtype) for name in start}


def _usual_lengths(siblings: RoundReplies, lengths: Sizes) -> Sizes:
    """From the median. More rows make more steps, and a length that grows like a random walk's."""
    request, settings = siblings.request, siblings.request.settings
    edges = np.array([max(reply.stats.edges, 1) for reply in siblings.replies])
    passes = 1 if settings.local_epochs == "auto" else settings.local_epochs
    growth = np.sqrt(passes * np.maximum(siblings.rows / edges / settings.batch_size, 1))
    step = settings.train.rate_at(request.progress) * len(request.arrays["parameters"]) ** 0.5
    usual: Sizes = growth * max(
        np.sort(lengths / growth)[(len(lengths) - 1) // 2], _SHORTEST_USUAL * step
    )
    return usual


def _lengths_and_cosines(start: Vector, vectors: Sequence[Vector]) -> tuple[Sizes, Sizes]:
    """Each update's cosine is with the sum of the others' directions."""
    lengths, directions = np.zeros(len(vectors)), np.zeros(len(start))
    for index, vector in enumerate(vectors):
        update = np.subtract(vector, start, dtype=np.float64)
        lengths[index] = np.linalg.norm(update)
        directions += update / max(lengths[index], 1e-30)
    if len(vectors) < 2:
        return lengths, np.zeros(1)
    along = np.array([vector @ directions for vector in vectors]) - start @ directions
    along, own = along / np.maximum(lengths, 1e-30), np.sign(lengths)
    rest = np.sqrt(np.maximum(directions @ directions - 2 * along + own, 1e-12))
    return lengths, own * (along - own) / rest
