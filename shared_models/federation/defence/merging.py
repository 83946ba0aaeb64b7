"""From the children's valid replies to the one that their parent gives."""

from collections.abc import Mapping

import numpy as np

from shared_models.federation.defence.siblings import Siblings
from shared_models.federation.defence.sums import merge_sums
from shared_models.federation.defence.surveys import merge_surveys
from shared_models.federation.defence.updates import merge_updates
from shared_models.federation.messages import Reply, Request, Totals
from shared_models.federation.phases import SURVEY, TRAIN, Phase
from shared_models.flows.survey import Survey
from shared_models.settings import Tier


def merge(phase: Phase, request: Request, tier: Tier, replies: Mapping[str, Reply]) -> Reply:
    """A reply for no rows has no say."""
    totals = Totals.total([reply.totals for reply in replies.values()])
    speaking = {name: reply for name, reply in replies.items() if reply.rows}
    if not speaking:
        like = next(iter(replies.values())).arrays
        arrays = (
            request.arrays if phase is TRAIN else {n: np.zeros_like(a) for n, a in like.items()}
        )
        return Reply(0, arrays, totals, Survey() if phase is SURVEY else None)

    siblings = Siblings(phase, request, tier, speaking)
    survey = None
    if phase is SURVEY:
        survey = merge_surveys(siblings)
        rows, arrays = survey.rows, {}
    else:
        rows, arrays = merge_updates(siblings) if phase is TRAIN else merge_sums(phase, siblings)
    totals = totals.model_copy(update={"stand_out": totals.stand_out | siblings.stand_out})
    return Reply(rows, arrays, totals, survey)
