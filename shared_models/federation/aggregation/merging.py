"""From the children's valid replies to the one that their parent gives."""

from collections.abc import Mapping

import numpy as np

from shared_models.config.settings import Tier
from shared_models.federation.aggregation.replies import RoundReplies
from shared_models.federation.aggregation.sums import merge_sums
from shared_models.federation.aggregation.surveys import merge_surveys
from shared_models.federation.aggregation.updates import merge_updates
from shared_models.federation.messages import Reply, Request, RoundStats
from shared_models.federation.phases import SURVEY, TRAIN, Phase
from shared_models.flows.survey import Survey


def merge(phase: Phase, request: Request, tier: Tier, replies: Mapping[str, Reply]) -> Reply:
    """A reply for no rows has no say."""
    stats = RoundStats.total([reply.stats for reply in replies.values()])
    speaking = {name: reply for name, reply in replies.items() if reply.rows}
    if not speaking:
        like = next(iter(replies.values())).arrays
        arrays = (
            request.arrays if phase is TRAIN else {n: np.zeros_like(a) for n, a in like.items()}
        )
        return Reply(0, arrays, stats, Survey() if phase is SURVEY else None)

    siblings = RoundReplies(phase, request, tier, speaking)
    survey = None
    if phase is SURVEY:
        survey = merge_surveys(siblings)
        rows, arrays = survey.rows, {}
    else:
        rows, arrays = merge_updates(siblings) if phase is TRAIN else merge_sums(phase, siblings)
    stats = stats.model_copy(update={"stand_out": stats.stand_out | siblings.stand_out})
    return Reply(rows, arrays, stats, survey)
