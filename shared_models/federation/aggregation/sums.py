"""Adds up counts and sums. A child that would outweigh its siblings counts for less.

To move a threshold far, a child must claim errors where the others have few. So a limit on those
contributions bounds every such attack, whatever its form.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from shared_models.federation.aggregation.limits import rescale_counts, without_largest
from shared_models.federation.aggregation.replies import RoundReplies
from shared_models.federation.aggregation.vectors import Doubles, weighted_sum
from shared_models.federation.messages import Reply

_TIMES_THE_REST = 3
"""A child may contribute this many times as much as its siblings together."""
_ALLOWED_ERROR_RATE, _ALLOWED_ROWS = 0.02, 10
_FLAGGED_BELOW = 0.25
"""A child is flagged if less than this share of its reply is kept."""
_KEPT_IN_A_TIE, _NEARLY_ALL = 0.1, 0.8


class Contribution(NamedTuple):
    """Something that children report, and that a Byzantine one would have to inflate."""

    name: str
    sizes: Doubles
    """Children by any number of measures."""
    allowance: float
    """What any child may report, whatever its siblings do."""


def add_replies(replies: RoundReplies, limited: Iterable[Contribution] = ()) -> Reply:
    """Sums every array. A reply that exceeds a limit is scaled down as a whole."""
    shares = replies.rows / replies.claimed_rows
    for contribution in limited:
        kept = _share_kept(replies, contribution, shares)
        # Sums during the rounds are only reported, so they stay as they are.
        if replies.limits_claims and replies.request.is_final:
            shares = shares * kept
    rows = np.rint(shares * replies.claimed_rows)

    sums = {}
    for name, like in replies.replies[0].arrays.items():
        arrays = replies.arrays(name)
        if like.dtype.kind == "f":
            sums[name] = weighted_sum(arrays, rows / replies.claimed_rows).astype(like.dtype)
        else:
            parts = (
                rescale_counts(array, int(array.sum()) * int(kept) // reply.rows)
                for array, kept, reply in zip(arrays, rows, replies.replies, strict=True)
            )
            sums[name] = sum(parts, np.zeros_like(like))
    return Reply(int(rows.sum()), sums)


def allowance(replies: RoundReplies, per_row: float, *, only_benign: bool = False) -> float:
    """An allowance of so much for each of the federation's rows."""
    return per_row * replies.federation_rows(only_benign=only_benign) + _ALLOWED_ROWS


def errors_in(replies: RoundReplies, confusions: Doubles) -> Contribution:
    """``confusions`` has each child's confusion matrix."""
    errors = confusions.sum(axis=(1, 2)) - np.linalg.trace(confusions)
    return Contribution("errors", errors, allowance(replies, _ALLOWED_ERROR_RATE))


def _share_kept(replies: RoundReplies, contribution: Contribution, shares: Doubles) -> Doubles:
    """The part of each reply that may count, once it has been scaled by ``shares``."""
    sizes, rows = contribution.sizes.reshape(len(shares), -1) * shares[:, None], replies.rows
    # A child with more rows than all its siblings is compared with them row for row.
    size_ratio = np.maximum(rows / np.maximum(rows.sum() - rows, 1), 1)
    rest = without_largest(sizes, replies.byzantine).sum(axis=0)
    limits = np.maximum(_TIMES_THE_REST * size_ratio[:, None] * rest, contribution.allowance)
    # Squared, so that an extreme claim has less effect than one just over the limit.
    kept: Doubles = np.maximum((sizes / limits).max(axis=1), 1) ** -2
    has_majority = len(kept) > 2
    is_far = kept < (_FLAGGED_BELOW if has_majority else _FLAGGED_BELOW**3)
    replies.flag(is_far, f"claims far more {contribution.name} than the others")
    if not has_majority:
        # Either of two children may be lying. So both count for less, and other gateways decide.
        is_part = rows.sum() < _NEARLY_ALL * replies.federation_rows()
        has_other_gateways = is_part and not replies.tier.at_cloud
        kept = np.full(len(kept), max(kept.min(), _KEPT_IN_A_TIE) if has_other_gateways else 1)
    return kept
