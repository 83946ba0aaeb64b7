"""What follows the last round: refit the output layer, set the thresholds, and profile."""

import itertools
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cloud_server.checkpoint import Checkpoint, Finish
from cloud_server.profiling import profile_flows
from cloud_server.refit import Matrix, refit_layer
from cloud_server.stages import StageRecorder
from shared_models.federation.messages import Arrays, Reply, Request
from shared_models.federation.phases import HISTOGRAM, REFIT, VALIDATE, Phase
from shared_models.flows.classes import ClassList
from shared_models.model.metrics import Scores
from shared_models.model.predictions import (
    CUTS,
    Cuts,
    as_stored,
    choose_threshold,
    has_far_more_errors,
    selection_score,
)
from shared_models.networks.base import Network
from shared_models.networks.output_layer import read_layer, write_layer
from shared_models.networks.weights import read_weights, write_weights

_MOST_CURVATURE = 8_000_000
"""With more values than this a reply would not fit the link, and there is no refit."""


def finish(state: Checkpoint, network: Network, meter: StageRecorder) -> Checkpoint:
    """The refit is kept only if it validates better. Without validation rows, nothing changes."""
    spec, trips = state.progress.spec, itertools.count(1)
    settings, classes = spec.settings, spec.classes

    def reply_to(phase: Phase, arrays: Arrays) -> Reply:
        request = Request(spec, arrays, state.progress.rounds_done, trip=next(trips))
        return meter.ask(phase, request)

    def judged(weights: Arrays) -> tuple[float | None, Scores | None]:
        if not (settings.alert.threshold and classes.can_take_a_threshold):
            reply = reply_to(VALIDATE, weights)
            confusion = reply.arrays["confusion"]
            return None, Scores.of(confusion, classes.names, classes.benign) if reply.rows else None

        def histogram_at(cuts: Cuts) -> NDArray[np.int64]:
            named = {} if cuts is CUTS else {"cuts": cuts}
            return reply_to(HISTOGRAM, weights | named).arrays["histogram"]

        rate = settings.alert.false_positive_rate
        return choose_threshold(histogram_at, classes, rate) or (None, None)

    weights, cut, scores, kept = state.weights, None, state.progress.validation, False
    if scores:  # the rounds' own validation is unguarded, and may be of a compressed view
        cut, scores = judged(weights)
    before, layer = scores, network.output_layer()
    fits = layer is not None and len(classes) * (layer.in_features + 1) ** 2 <= _MOST_CURVATURE
    if before and layer is not None and fits and settings.refit.round_trips:
        write_weights(network, weights)
        matrix = refit_layer(
            _doubting(read_layer(layer), classes),
            lambda arrays: reply_to(REFIT, weights | arrays),
            settings.refit,
        )
        write_layer(layer, matrix)
        refitted = read_weights(network)
        its_cut, after = judged(refitted)
        if (
            after
            and selection_score(after) > selection_score(before)
            and not has_far_more_errors(after, before)
        ):
            kept = True
            weights, cut, scores = refitted, its_cut, after

    profile, novelty_threshold = profile_flows(spec, reply_to)
    threshold, high_cut = as_stored(cut)
    record = Finish(
        threshold=threshold,
        high_cut=high_cut,
        novelty_threshold=novelty_threshold,
        refit_kept=kept,
        macro_f1_before_refit=before.macro_f1 if before else None,
        **meter.stage().model_dump(),
    )
    progress = state.progress.model_copy(
        update={"finish": record, "validation": scores, "format_version": 2 if high_cut else 1}
    )
    return replace(state, progress=progress, weights=weights, profile=profile)


def _doubting(layer: Matrix, classes: ClassList) -> Matrix:
    """A class that only one edge vouches for starts the refit as unlikely.

    An honest edge wins it back at little cost to the others. One that has invented it, for flows
    that the others know, keeps a loss far above theirs, and so keeps little say.
    """
    layer[:, -1] -= [
        np.log(max(m.training_rows / m.vouched_rows, 1)) if m.vouched_rows else 0
        for m in classes.members
    ]
    return layer
