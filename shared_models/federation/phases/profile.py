"""The profile: edges send each feature's histogram, and the sums that fit the novelty score.

A request carries the novelty score's random basis, or no arrays if there is to be no such score.
"""

import math

import numpy as np
from numpy.typing import NDArray

from shared_models.federation.messages import ArraySpec, Reply, Request
from shared_models.federation.phase import Ask, EdgeContext, Phase
from shared_models.federation.reply_checks import check_counts, check_gram
from shared_models.flows.splits import LocalSplit, hold_out
from shared_models.flows.table import UNLABELLED, Rows
from shared_models.model import novelty
from shared_models.model.profile import COUNTS, cells_of, count_cells, counts_shape
from shared_models.model.spec import ModelSpec
from shared_models.model.weights import Arrays
from shared_models.util.cancellation import raise_if_cancelled
from shared_models.util.seeds import derive_rng

_MOST_COUNTS = 4_000_000
"""More would not fit in a message."""
_HELD_OUT_SHARE = 0.25
"""The novelty threshold is far out in the tail, so it needs more rows than validation does."""


def ask_for_profile(ask: Ask, spec: ModelSpec) -> tuple[Arrays, Arrays]:
    """The arrays of the feature counts, and those of the fitted novelty score.

    The first is empty if it would be too large, and the second without enough benign rows.
    """
    if math.prod(counts_shape(spec)) > _MOST_COUNTS:
        return {}, {}
    wants_novelty = spec.settings.alert.novelty and spec.classes.benign.any()
    basis = novelty.draw_basis(spec) if wants_novelty else {}
    sums = ask(PROFILE, basis).arrays
    whitening = novelty.fit_whitening(sums["moments"]) if basis else None
    return {COUNTS: sums[COUNTS]}, {} if whitening is None else basis | {"whitening": whitening}


def split_for_novelty(edge: EdgeContext[object], spec: ModelSpec) -> LocalSplit:
    """Holds out some benign rows to set the novelty threshold. The profile is of all the others.

    They are drawn at random whatever the split, since a cut by time would never learn a new device.
    """
    flows, rng = edge.split.whole, derive_rng(spec.settings.seed, edge.name, "novelty")
    drawn = hold_out(flows, "random", _HELD_OUT_SHARE, rng)
    return edge.split_again(flows, is_benign(spec, spec.classes.targets(flows)) & drawn)


def is_benign(spec: ModelSpec, targets: Rows) -> NDArray[np.bool_]:
    """False for unlabelled rows."""
    benign: NDArray[np.bool_] = np.append(spec.classes.benign, False)[targets]
    return benign


def _answer(edge: EdgeContext[object], request: Request) -> Reply:
    spec, basis = request.spec, request.arrays
    flows = split_for_novelty(edge, spec).training
    targets, shape = spec.classes.targets(flows), counts_shape(spec)
    class_rows = np.bincount(targets[targets != UNLABELLED], minlength=len(spec.classes))
    is_large_enough = np.append(class_rows >= spec.settings.survey_min_rows, False)
    counted = np.flatnonzero(is_large_enough[targets])
    counts = np.zeros(shape, np.int64)
    moments = np.zeros(novelty.moments_shape(basis) if basis else 0)
    for positions, part in spec.encoder.in_parts(flows, counted):
        raise_if_cancelled()
        counts += count_cells(cells_of(spec, part), targets[positions], shape)
        if basis:
            moments += novelty.moments(basis, part.take(is_benign(spec, targets[positions])))
    for_novelty = {"moments": moments.astype(np.float32)} if basis else {}
    return Reply.of_edge(len(counted), {COUNTS: counts, **for_novelty})


def _reply(request: Request) -> dict[str, ArraySpec]:
    specs = {COUNTS: ArraySpec(counts_shape(request.spec), np.int64, "counts")}
    if request.arrays:
        specs["moments"] = ArraySpec(novelty.moments_shape(request.arrays), np.float32, "gram")
    return specs


def _check(request: Request, reply: Reply) -> None:
    counts = reply.arrays[COUNTS]
    check_counts(counts, counts.shape[1] * reply.rows)
    if request.arrays:
        check_gram("moments", reply.arrays["moments"])
        if not novelty.could_be_moments(reply.arrays["moments"], reply.rows):
            raise ValueError("moments that do not fit its rows")


PROFILE = Phase(
    message_type="query.profile",
    rows="both",
    answer=_answer,
    reply=_reply,
    check=_check,
    always_limits_claims=True,  # it is no part of the FedAvg that `mean` reproduces
)
