"""The last phases of a run: the profile of the training flows, and the novelty score."""

import math
from collections.abc import Callable

from shared_models.blueprint import Blueprint
from shared_models.federation.messages import Arrays, Reply
from shared_models.federation.phases import NOVELTY, PROFILE, Phase
from shared_models.novelty import draw_basis, fit_whitening
from shared_models.novelty_votes import elect_threshold
from shared_models.profile import COUNTS, counts_shape

_MOST_COUNTS = 4_000_000
"""More would not fit the link."""


def profile_flows(
    blueprint: Blueprint, ask: Callable[[Phase, Arrays], Reply]
) -> tuple[Arrays, float | None]:
    """The profile's arrays, and the novelty threshold if the edges have benign rows for one."""
    if math.prod(counts_shape(blueprint)) > _MOST_COUNTS:
        return {}, None
    settings = blueprint.settings.alert
    basis = draw_basis(blueprint) if settings.novelty and blueprint.classes.benign.any() else {}
    sums = ask(PROFILE, basis).arrays
    profile = {COUNTS: sums[COUNTS]}
    if not basis or (whitening := fit_whitening(sums["moments"])) is None:
        return profile, None
    fitted = basis | {"whitening": whitening}
    poll = ask(NOVELTY, fitted).arrays
    threshold = elect_threshold(poll["votes"], poll["chances"].item(), settings.novelty_rate)
    return profile | fitted, threshold
