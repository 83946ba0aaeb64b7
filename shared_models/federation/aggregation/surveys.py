"""Adds up surveys, so that no child alone sets a feature's scale or floods a list."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from shared_models.federation.aggregation.limits import rescale_counts, row_cap
from shared_models.federation.aggregation.replies import RoundReplies
from shared_models.flows.survey import (
    CELLS_PER_DOUBLING,
    EDGE_TALLIES,
    Survey,
    add_counts,
    clip_histogram,
    largest_cell,
)

_FURTHEST = 2 * CELLS_PER_DOUBLING
"""Values reach at most four times as far as the siblings' do."""
_FREE_CLASSES, _FREE_CATEGORIES, _FREE_LABELS = 40, 64, 1000
"""That no sibling vouches for. A child may also have as many as all the others know."""
_Key = TypeVar("_Key", int, str)


def merge_surveys(siblings: RoundReplies) -> Survey:
    surveys = [reply.survey or Survey() for reply in siblings.replies]
    rows = siblings.rows
    if not siblings.guarded or len(surveys) < 2:
        return Survey.total(list(map(_lightened, surveys, rows)))
    hostile = siblings.hostile
    most_edges = row_cap([survey.edges for survey in surveys], hostile)
    furthest = {}
    for name in {name for survey in surveys for name in survey.numeric}:
        reaches = sorted(largest_cell(survey.numeric.get(name, ())) for survey in surveys)
        furthest[name] = reaches[-1 - hostile] + _FURTHEST
    categories = {
        name: _without_floods(
            [s.categorical.get(name, {}) for s in surveys], _FREE_CATEGORIES, hostile
        )
        for name in {name for survey in surveys for name in survey.categorical}
    }
    classes = _without_floods([survey.class_rows for survey in surveys], _FREE_CLASSES, hostile)
    labels = _without_floods([dict.fromkeys(s.labels, 1) for s in surveys], _FREE_LABELS, hostile)
    siblings.name(
        [len(kept) < len(survey.class_rows) for kept, survey in zip(classes, surveys, strict=True)],
        "claims far more classes than the others; its smallest are not trained",
    )

    bounded = []
    for at, survey in enumerate(surveys):
        changes = _votes_within(survey, most_edges) | {
            "numeric": {
                n: clip_histogram(cells, furthest[n]) for n, cells in survey.numeric.items()
            },
            "categorical": {name: categories[name][at] for name in survey.categorical},
            "class_rows": classes[at],
            "labels": frozenset(labels[at]),
            "holdings": {
                edge: {name: count for name, count in held.items() if name in classes[at]}
                for edge, held in survey.holdings.items()
            },
        }
        bounded.append(_lightened(survey.model_copy(update=changes), rows[at]))
    return Survey.total(bounded)


def _without_floods(
    tallies: Sequence[dict[_Key, int]], free: int, hostile: int
) -> list[dict[_Key, int]]:
    holders = add_counts(dict.fromkeys(tally, 1) for tally in tallies)
    kept = []
    for tally in tallies:
        lone = sorted((-count, key) for key, count in tally.items() if holders[key] <= hostile)
        flood = {key for _, key in lone[max(len(holders) - len(lone), free) :]}
        kept.append({key: count for key, count in tally.items() if key not in flood})
    return kept


def _votes_within(survey: Survey, most_edges: int | None) -> dict[str, Any]:
    """A gateway may have invented its edges."""
    claimed = len(survey.holdings)
    if most_edges is None or claimed <= most_edges:
        return {}

    def fewer(votes: int) -> int:
        return math.ceil(votes * most_edges / claimed)

    tallies = {field: getattr(survey, field).items() for field in EDGE_TALLIES}
    scaled = {field: {key: fewer(n) for key, n in tally} for field, tally in tallies.items()}
    return scaled | {"edges": fewer(survey.edges)}


def _lightened(survey: Survey, rows: float) -> Survey:
    """As if of only so many rows."""
    if rows >= survey.rows:
        return survey

    def lighter(tally: Mapping[_Key, int]) -> dict[_Key, int]:
        counts = np.array(list(tally.values()), np.int64)
        total = round(int(counts.sum()) * rows / survey.rows)
        return dict(zip(tally, rescale_counts(counts, total).tolist(), strict=True))

    return survey.model_copy(
        update={
            "rows": int(rows),
            "class_rows": lighter(survey.class_rows),
            "ordered_rows": lighter(survey.ordered_rows),
            "numeric": {name: lighter(cells) for name, cells in survey.numeric.items()},
            "categorical": {name: lighter(keys) for name, keys in survey.categorical.items()},
        }
    )
