"""The valid replies of one round, each with the rows that it may count for."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from shared_models.config.settings import Tier
from shared_models.federation.aggregation.limits import Sizes, row_cap, tolerated
from shared_models.federation.messages import Reply, Request
from shared_models.federation.phases import (
    HISTOGRAM,
    NOVELTY,
    PROFILE,
    SURVEY,
    TRAIN,
    VALIDATE,
    Phase,
)
from shared_models.model.spec import ModelSpec

FAR = 3
"""A child that is this many times over a limit is named."""
_VALIDATION_ROOM = 2
"""A split by time may hold out more than its share."""


class RoundReplies:
    def __init__(
        self, phase: Phase, request: Request, tier: Tier, replies: Mapping[str, Reply]
    ) -> None:
        self.request, self.rule, self.tier = request, tier.rule, tier
        self.names, self.replies = list(replies), list(replies.values())
        self.guarded = tier.rule != "mean" or phase in (PROFILE, NOVELTY)
        """If not, the limits only name those far over them. Novelty is no part of plain FedAvg."""
        self.hostile = tolerated(
            tier.rule, request.settings.aggregation.tolerated_share, len(replies)
        )
        self._counts_all_rows = phase in (SURVEY, TRAIN)
        validating = phase in (VALIDATE, HISTOGRAM)
        share = request.settings.validation_share
        self.scale = share / (1 - share) if validating else 1
        """This phase's rows for each training row."""
        self._room = _VALIDATION_ROOM if validating else 1
        if validating and not request.trip:  # it steers nothing, and should be exact
            self._room *= FAR
        self.stand_out: dict[str, str] = {}

    @cached_property
    def claimed_rows(self) -> Sizes:
        return np.array([reply.rows for reply in self.replies], np.float64)

    @cached_property
    def rows(self) -> Sizes:
        if (most := self._most_rows()) is None:
            return self.claimed_rows
        if self._counts_all_rows:
            self.name(
                self.claimed_rows > FAR * most, "has, or claims, far more rows than the others"
            )
        return np.minimum(self.claimed_rows, most) if self.guarded else self.claimed_rows

    def name(self, which: np.typing.ArrayLike, how: str) -> None:
        for index in np.flatnonzero(which):
            self.stand_out.setdefault(self.names[index], how)

    def _most_rows(self) -> int | None:
        limits, plan = [], self.request.plan
        claims = [reply.rows for reply in self.replies]
        if self.tier.at_cloud and (most := row_cap(claims, self.hostile)):
            limits.append(most * self._room)
        # A round's few edges say little about what is large, so this goes by the whole federation.
        if self.tier.of_edges and isinstance(plan, ModelSpec) and plan.most_rows:
            limits.append(int(np.ceil(plan.most_rows * self.scale * self._room)))
        return min(limits, default=None)
