"""The last phases of a run: the profile of the training flows, and the novelty score."""

import math
from collections.abc import Callable

from shared_models.federation.messages import Arrays, Reply
from shared_models.federation.phases import NOVELTY, PROFILE, Phase
from shared_models.model.novelty import draw_basis, fit_whitening
from shared_models.model.novelty_votes import elect_threshold
from shared_models.model.profile import COUNTS, counts_shape
from shared_models.model.spec import ModelSpec

_MOST_COUNTS = 4_000_000
"""More would not fit the link."""


def profile_flows(
    spec: ModelSpec, ask: Callable[[Phase, Arrays], Reply]
) -> tuple[Arrays, float | None]:
    """The profile's arrays, and the novelty threshold if the edges have benign rows for one."""
    if math.prod(counts_shape(spec)) > _MOST_COUNTS:
        return {}, None
    settings = spec.settings.alert
    basis = draw_basis(spec) if settings.novelty and spec.classes.benign.any() else {}
    sums = ask(PROFILE, basis).arrays
    profile = {COUNTS: sums[COUNTS]}
    if not basis or (whitening := fit_whitening(sums["moments"])) is None:
        return profile, None
    fitted = basis | {"whitening": whitening}
    poll = ask(NOVELTY, fitted).arrays
    threshold = elect_threshold(poll["votes"], poll["chances"].item(), settings.novelty_rate)
    return profile | fitted, threshold
