"""What follows the last round: refit the output layer, set the thresholds, and profile."""

import time
from collections.abc import Callable
from dataclasses import replace

from cloud_server.checkpoint import Checkpoint, Finish
from cloud_server.history import Traffic
from cloud_server.profiling import profile_flows
from cloud_server.refit import refit_layer
from shared_models.federation.messages import Arrays, Reply, Request
from shared_models.federation.phases import HISTOGRAM, REFIT, VALIDATE, Phase
from shared_models.federation.rounds import RoundResult
from shared_models.metrics import Scores
from shared_models.networks.base import Network
from shared_models.networks.output_layer import read_layer, write_layer
from shared_models.networks.weights import read_weights, write_weights
from shared_models.verdicts import choose_threshold, merit

_MOST_CURVATURE = 8_000_000
"""With more values than this a reply would not fit the link, and there is no refit."""


def finish(
    state: Checkpoint, network: Network, ask: Callable[[Phase, Request], RoundResult]
) -> Checkpoint:
    """The refit is kept only if it validates better. Without validation rows, nothing changes."""
    began, blueprint = time.monotonic(), state.progress.blueprint
    settings, classes = blueprint.settings, blueprint.classes
    traffic: list[Traffic] = []

    def reply_to(phase: Phase, arrays: Arrays) -> Reply:
        result = ask(phase, Request(blueprint, arrays, state.progress.rounds_done))
        traffic.append(Traffic.of([result]))
        return result.reply

    def judged(weights: Arrays) -> tuple[float | None, Scores | None]:
        if not (settings.alert.threshold and classes.can_take_a_threshold):
            reply = reply_to(VALIDATE, weights)
            confusion = reply.arrays["confusion"]
            return None, Scores.of(confusion, classes.names, classes.benign) if reply.rows else None
        if not (reply := reply_to(HISTOGRAM, weights)).rows:
            return None, None
        return choose_threshold(
            reply.arrays["histogram"], classes, settings.alert.false_positive_rate
        )

    weights, threshold, scores, kept = state.weights, None, state.progress.validation, False
    if scores and settings.alert.threshold:
        threshold, scores = judged(weights)
    before, layer = scores, network.output_layer()
    fits = layer is not None and len(classes) * (layer.in_features + 1) ** 2 <= _MOST_CURVATURE
    if before and layer is not None and fits and settings.refit.round_trips:
        write_weights(network, weights)
        matrix = refit_layer(
            read_layer(layer), lambda arrays: reply_to(REFIT, weights | arrays), settings.refit
        )
        write_layer(layer, matrix)
        refitted = read_weights(network)
        its_threshold, after = judged(refitted)
        if kept := after is not None and merit(after) > merit(before):
            weights, threshold, scores = refitted, its_threshold, after

    profile, novelty_threshold = profile_flows(blueprint, reply_to)
    record = Finish(
        threshold=threshold,
        novelty_threshold=novelty_threshold,
        refit_kept=kept,
        macro_f1_before_refit=before.macro_f1 if before else None,
        round_trips=len(traffic),
        seconds=time.monotonic() - began,
        **Traffic.total(traffic).model_dump(),
    )
    progress = state.progress.model_copy(update={"finish": record, "validation": scores})
    return replace(state, progress=progress, weights=weights, profile=profile)
