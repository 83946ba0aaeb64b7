"""Adds up counts and gradients. A child that would outweigh its siblings counts for less.

To move a threshold or the output layer far, a child must claim errors or a loss where the others
have few. So limits on those bound every such lie, whatever its form.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from shared_models.federation.aggregation.limits import (
    Sizes,
    rescale_counts,
    row_cap,
    without_largest,
)
from shared_models.federation.aggregation.replies import RoundReplies
from shared_models.federation.aggregation.rules import weighted_sum
from shared_models.federation.messages import Arrays
from shared_models.federation.phases import (
    CHECK,
    HISTOGRAM,
    REFIT,
    VALIDATE,
    Phase,
    cuts_of,
)
from shared_models.model.predictions import confusions_of

_TIMES_THE_REST = 3
_FREE_ERRORS, _FREE_ALARMS, _FREE_LOSS = 0.02, 0.0025, 0.01
"""What any child may claim, for each of the federation's rows."""
_FREE_ROWS = 10
_LONE_SHARE, _LOSS_OF_A_LONE_ROW = 0.05, 6
_NAMED_BELOW, _KEPT_IN_A_TIE, _NEARLY_ALL = 0.25, 0.1, 0.8
_MOST_LOSS = 100
_FREE_ROWS_OF_A_CLASS = 100


class Contribution(NamedTuple):
    what: str
    sizes: Sizes
    """Children by any number of measures."""
    free: float
    most_for_a_row: float = 2
    """Holds where there is no sibling to compare with."""


def merge_sums(phase: Phase, siblings: RoundReplies) -> tuple[int, Arrays]:
    if phase is CHECK:
        return _merge_checks(siblings)
    shares = siblings.rows / siblings.claimed_rows
    # A round's own validation steers nothing, and so is reported as it is.
    steers = siblings.guarded and siblings.request.trip > 0
    for claim in _CLAIMS[phase](siblings) if phase in _CLAIMS else ():
        kept = _kept(siblings, claim, shares)
        shares = shares * kept if steers else shares
    rows = np.rint(shares * siblings.claimed_rows)

    merged = {}
    for name, like in siblings.replies[0].arrays.items():
        arrays = [reply.arrays[name] for reply in siblings.replies]
        if like.dtype.kind == "f":
            merged[name] = weighted_sum(arrays, rows / siblings.claimed_rows).astype(like.dtype)
        else:
            per_row = int(like.sum()) // siblings.replies[0].rows
            parts = (rescale_counts(a, per_row * int(n)) for a, n in zip(arrays, rows, strict=True))
            merged[name] = sum(parts, np.zeros_like(like))
    return int(rows.sum()), merged


def _merge_checks(siblings: RoundReplies) -> tuple[int, Arrays]:
    """Limits each class's rows, and not the errors: both models must count on the same rows.

    An attack that one edge holds is lost on that edge alone, and a limit on errors would hide it.
    """
    counts = np.array([reply.arrays["counts"] for reply in siblings.replies])
    merged = counts.sum(axis=0)
    for index, of_class in enumerate(counts.swapaxes(0, 1)):
        if siblings.guarded and (most := row_cap(of_class.sum(axis=1), siblings.hostile)):
            merged[index] = sum(
                rescale_counts(own, max(most, _FREE_ROWS_OF_A_CLASS)) for own in of_class
            )
    return int(merged.sum()), {"counts": merged}


def _kept(siblings: RoundReplies, claim: Contribution, shares: Sizes) -> Sizes:
    """The share of each reply that counts."""
    sizes, rows = claim.sizes.reshape(len(shares), -1) * shares[:, None], siblings.rows
    possible = 1 / np.maximum(sizes.max(axis=1) / (rows * claim.most_for_a_row), 1)
    # A child with more rows than all its siblings is compared with them row for row.
    heft = np.maximum(rows / np.maximum(rows.sum() - rows, 1), 1)
    rest = without_largest(sizes, siblings.hostile).sum(axis=0)
    limits = np.maximum(_TIMES_THE_REST * heft[:, None] * rest, claim.free)
    # Squared, so that a wild claim leaves less behind than one just over the limit.
    kept: Sizes = np.maximum((sizes / limits).max(axis=1), 1) ** -2
    has_majority = len(kept) > 2
    is_far = kept < (_NAMED_BELOW if has_majority else _NAMED_BELOW**3)
    siblings.name(is_far, f"claims far more {claim.what} than the others")
    if not has_majority:
        # Either of two may be the liar, so when they disagree the other gateways decide.
        is_part = rows.sum() < _NEARLY_ALL * _federation_rows(siblings)
        has_others = is_part and not siblings.tier.at_cloud
        kept = np.full(len(kept), max(kept.min(), _KEPT_IN_A_TIE) if has_others else 1)
    return kept.clip(max=possible**2)


def _stacked(siblings: RoundReplies, name: str) -> Sizes:
    return np.array([reply.arrays[name] for reply in siblings.replies], np.float64)


def _federation_rows(siblings: RoundReplies, *, of_benign: bool = False) -> float:
    members = siblings.request.spec.classes.members
    return siblings.scale * sum(m.training_rows for m in members if m.benign or not of_benign)


def _free(siblings: RoundReplies, share: float, *, of_benign: bool = False) -> float:
    return share * _federation_rows(siblings, of_benign=of_benign) + _FREE_ROWS


def _lone_attack_rows(siblings: RoundReplies) -> float:
    """Of small attack classes that only one edge has. That edge has nearly all of the loss, and
    must be heard, or an attack that is marked at one site would never be learned."""
    most, members = (
        _LONE_SHARE * _federation_rows(siblings),
        siblings.request.spec.classes.members,
    )
    lone = [m.training_rows for m in members if m.vouched_rows and not m.benign]
    return min(sum(rows for rows in lone if rows <= most), most)


def _errors(siblings: RoundReplies, confusions: Sizes) -> Contribution:
    errors = confusions.sum(axis=(1, 2)) - np.linalg.trace(confusions)
    return Contribution("errors", errors, _free(siblings, _FREE_ERRORS))


def _of_confusions(siblings: RoundReplies) -> Iterator[Contribution]:
    yield _errors(siblings, _stacked(siblings, "confusion"))


def _of_histograms(siblings: RoundReplies) -> Iterator[Contribution]:
    benign = siblings.request.spec.classes.benign
    even_odds = np.searchsorted(cuts_of(siblings.request), 0)
    at_even_odds, alarms = [], []
    for reply in siblings.replies:
        confusions = confusions_of(reply.arrays["histogram"], benign)[even_odds:]
        at_even_odds.append(confusions[0].astype(np.float64))
        alarms.append(confusions[:, benign][:, :, ~benign].sum(axis=(1, 2), dtype=np.float64))
    yield _errors(siblings, np.array(at_even_odds))
    if siblings.request.settings.alert.false_positive_rate is not None:
        yield Contribution(
            "false alarms", np.array(alarms), _free(siblings, _FREE_ALARMS, of_benign=True)
        )


def _of_gradients(siblings: RoundReplies) -> Iterator[Contribution]:
    """A row's gradient is at most its loss times its features' length, and its curvature alike."""
    free = _free(siblings, _FREE_LOSS) + _LOSS_OF_A_LONE_ROW * _lone_attack_rows(siblings)
    width = siblings.request.arrays["layers"].shape[2]
    yield Contribution("loss", _stacked(siblings, "loss"), free, _MOST_LOSS)
    slopes = [
        np.linalg.matrix_norm(r.arrays["gradient"].astype(np.float64)) for r in siblings.replies
    ]
    yield Contribution("loss", np.array(slopes), free * width**0.5, _MOST_LOSS * width**0.5)
    if "curvature" in siblings.replies[0].arrays:
        bends = [np.linalg.trace(r.arrays["curvature"], dtype=np.float64) for r in siblings.replies]
        yield Contribution("loss", np.array(bends), free * width, _MOST_LOSS * width)


_CLAIMS: Mapping[Phase, Callable[[RoundReplies], Iterator[Contribution]]] = {
    VALIDATE: _of_confusions,
    HISTOGRAM: _of_histograms,
    REFIT: _of_gradients,
}
