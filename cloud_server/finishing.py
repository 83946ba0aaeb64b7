"""What follows the last round: the family's last step, the alert thresholds, and the profile."""

import itertools
from dataclasses import replace

from cloud_server.checkpoint import Checkpoint, Finish
from cloud_server.stages import StageRecorder
from shared_models.federation.family import ModelFamily
from shared_models.federation.messages import Reply, Request
from shared_models.federation.phase import Phase
from shared_models.federation.phases.novelty import ask_for_novelty_threshold
from shared_models.federation.phases.profile import ask_for_profile
from shared_models.federation.phases.threshold import ask_for_operating_point
from shared_models.model.metrics import is_improvement
from shared_models.model.threshold import stored_threshold
from shared_models.model.weights import Arrays


def finish_run(state: Checkpoint, family: ModelFamily, recorder: StageRecorder) -> Checkpoint:
    """Refined weights are kept only if they validate better, and so need validation rows."""
    spec, weights, trips = state.progress.spec, state.weights, itertools.count(1)

    def ask(phase: Phase, arrays: Arrays) -> Reply:
        request = Request(spec, arrays, state.progress.rounds_done, trip=next(trips))
        return recorder.send(phase, request)

    # The last round's validation will not do: it had no limits, and maybe compressed weights.
    before = ask_for_operating_point(ask, spec, weights) if state.progress.validation else None
    chosen = before
    if before and (refined := family.finish(ask, spec, weights)) is not None:
        after = ask_for_operating_point(ask, spec, refined)
        if after and is_improvement(after.scores, before.scores):
            weights, chosen = refined, after

    counts, novelty = ask_for_profile(ask, spec)
    novelty_threshold = ask_for_novelty_threshold(ask, spec, novelty) if novelty else None
    threshold, high_cut = stored_threshold(chosen.cut if chosen else None)
    record = Finish(
        threshold=threshold,
        high_cut=high_cut,
        novelty_threshold=novelty_threshold,
        refit_kept=chosen is not before,
        macro_f1_before_refit=before.scores.macro_f1 if before else None,
        **recorder.stage().model_dump(),
    )
    changes = {
        "finish": record,
        "validation": chosen.scores if chosen else None,
        "format_version": 2 if high_cut else 1,
    }
    progress = state.progress.model_copy(update=changes)
    return replace(state, progress=progress, weights=weights, profile=counts | novelty)
