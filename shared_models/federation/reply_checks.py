"""Checks on a child's reply that several phases share. Each raises ValueError with the reason.

A parent reports that reason after the word "sent", so each one is a noun phrase.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shared_models.federation.messages import ArraySpec, Reply
from shared_models.model.weights import Arrays

ROUNDING = 5e-3
"""The relative error to allow for sums in float32, and for values that travelled as fp16."""
# These keep one edge from pushing its gateway's reply past what the cloud accepts.
_LARGEST_VALUE = 1e30
_LARGEST_COUNT_OF_AN_EDGE = 1 << 36
_LARGEST_SURVEY_OF_AN_EDGE = 32 << 20


class NotFiniteError(ValueError):
    """When most children send such values, training has diverged."""


def check_arrays(arrays: Arrays, expected: Mapping[str, ArraySpec]) -> None:
    if arrays.keys() != expected.keys():
        raise ValueError("other arrays than were asked for")
    for name, spec in expected.items():
        array = arrays[name]
        if array.shape != spec.shape:
            raise ValueError(f"a wrong shape in {name}: {array.shape}, not {spec.shape}")
        if array.dtype != (dtype := np.dtype(spec.dtype)):
            raise ValueError(f"a wrong type in {name}: {array.dtype}, not {dtype}")
        lowest, highest = float(array.min(initial=0)), float(array.max(initial=0))
        if not -_LARGEST_VALUE < lowest <= highest < _LARGEST_VALUE:
            raise NotFiniteError(f"NaN or infinity, or nearly so, in {name}")


def check_edge(name: str, reply: Reply) -> None:
    """Unlike a gateway, an edge may report only on itself."""
    stats, holders = reply.stats, reply.survey.holdings.keys() if reply.survey else set()
    of_others = (stats.left_out, stats.stand_out, stats.bytes_to_edges, stats.bytes_from_edges)
    if holders - {name} or any(of_others) or stats.edges > 1:
        raise ValueError("figures under another node's name")
    counts = (reply.rows, stats.rows_trained, *stats.unknown_classes.values())
    if max(counts) > _LARGEST_COUNT_OF_AN_EDGE or stats.loss_sum > _LARGEST_VALUE:
        raise ValueError("a count that no edge could have")
    if reply.survey and len(reply.survey.model_dump_json()) > _LARGEST_SURVEY_OF_AN_EDGE:
        raise ValueError(f"a survey of over {_LARGEST_SURVEY_OF_AN_EDGE >> 20} MiB")


def check_counts(counts: NDArray[np.int64], total: int) -> None:
    if counts.min() < 0 or counts.sum(dtype=np.float64) != total:
        raise ValueError("counts that are negative or do not add up to its rows")


def check_gram(name: str, matrices: NDArray[Any]) -> None:
    """A sum of outer products has no negative eigenvalue."""
    matrices = matrices.astype(np.float64)
    rounding = 1e-5 * np.abs(np.linalg.trace(matrices))[..., None, None] + 1e-20
    try:
        np.linalg.cholesky(matrices + rounding * np.eye(matrices.shape[-1]))
    except np.linalg.LinAlgError:
        raise ValueError(f"{name} that no flows could give") from None
