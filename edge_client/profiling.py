"""An edge's sums for the profile of the training flows, and for the novelty score."""

import numpy as np
from numpy.typing import NDArray

from shared_models.federation.messages import Arrays
from shared_models.flows.selection import Selection
from shared_models.flows.splits import Mask, hold_out
from shared_models.flows.table import UNLABELLED, Rows
from shared_models.model import novelty
from shared_models.model.profile import COUNTS, cells_of, count_cells, counts_shape
from shared_models.model.spec import ModelSpec
from shared_models.util.cancellation import raise_if_cancelled

_HELD_OUT = 0.25
"""A threshold is far out in the tail, so it needs more rows than validation does."""


def hold_out_benign(spec: ModelSpec, flows: Selection, rng: np.random.Generator) -> Mask:
    """The rows for the edge's vote on the threshold. All others go into the profile.

    They are drawn at random whatever the split: a cut by time would never learn a new device.
    """
    return _is_benign(spec, spec.classes.targets(flows)) & hold_out(flows, "random", _HELD_OUT, rng)


def profile_sums(spec: ModelSpec, basis: Arrays, flows: Selection) -> tuple[int, Arrays]:
    """The rows counted, and their sums. A class of few rows says little, and is left out."""
    targets, shape = spec.classes.targets(flows), counts_shape(spec)
    sizes = np.bincount(targets[targets != UNLABELLED], minlength=shape[0])
    counted = np.flatnonzero(np.append(sizes >= spec.settings.survey_min_rows, False)[targets])
    counts, moments = (
        np.zeros(shape, np.int64),
        np.zeros(novelty.moments_shape(basis) if basis else 0),
    )
    for positions, part in spec.encoder.in_parts(flows, counted):
        raise_if_cancelled()
        counts += count_cells(cells_of(spec, part), targets[positions], shape)
        if basis:
            moments += novelty.moments(basis, part.take(_is_benign(spec, targets[positions])))
    return len(counted), {COUNTS: counts} | (
        {"moments": moments.astype(np.float32)} if basis else {}
    )


def benign_novelty(spec: ModelSpec, fitted: Arrays, flows: Selection) -> NDArray[np.float32]:
    benign = np.flatnonzero(_is_benign(spec, spec.classes.targets(flows)))
    parts = spec.encoder.in_parts(flows, benign)
    return np.concatenate([novelty.novelty_scores(fitted, part) for _, part in parts])


def _is_benign(spec: ModelSpec, targets: Rows) -> NDArray[np.bool_]:
    benign: NDArray[np.bool_] = np.append(spec.classes.benign, False)[targets]
    return benign
