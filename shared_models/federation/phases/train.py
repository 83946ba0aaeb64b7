"""Federated averaging: edges train locally and send their weights, which parents merge by rule."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from shared_models.federation.absence import Cause, ReplyError
from shared_models.federation.aggregation.server_optimiser import server_step
from shared_models.federation.aggregation.updates import merge_updates
from shared_models.federation.family import TrainedRound, TrainingState
from shared_models.federation.messages import ArraySpec, Reply, Request, RoundStats
from shared_models.federation.phase import Ask, EdgeContext, Phase
from shared_models.flows.selection import Selection
from shared_models.flows.survey import add_counts
from shared_models.flows.table import UNLABELLED
from shared_models.model.spec import ModelSpec
from shared_models.model.weights import PARAMETERS, Arrays
from shared_models.util.seeds import derive_seed


@dataclass(frozen=True)
class LocalResult:
    weights: Arrays
    rows: int
    """The labelled rows, which are this edge's weight in the mean."""
    rows_trained: int
    """Those rows times the passes over them."""
    mean_loss: float


class TrainsLocally(Protocol):
    """What this phase needs of a family. Its weights must include `PARAMETERS`."""

    def train_locally(
        self, request: Request, flows: Selection, *, seed: int, fewest_rows: int
    ) -> LocalResult:
        """Starts from the request's weights. No step may use fewer than ``fewest_rows``."""


def train_and_average(ask: Ask, spec: ModelSpec, state: TrainingState, step: int) -> TrainedRound:
    """One cloud round, which is the server optimiser's ``step``. At step 1 that starts afresh."""
    merged = ask(TRAIN, state.weights)
    optimiser = state.optimiser if step > 1 else {}
    stepped = server_step(spec.settings.server, state.weights, merged.arrays, optimiser, step)
    return TrainedRound(TrainingState(*stepped), merged.stats)


def _answer(edge: EdgeContext[TrainsLocally], request: Request) -> Reply:
    spec, flows = request.spec, edge.split.training
    seed = derive_seed(spec.settings.seed, edge.name, request.cloud_round, request.gateway_round)
    result = edge.family.train_locally(
        request, _rows_to_train_on(spec, flows), seed=seed, fewest_rows=edge.fewest_rows
    )
    if not np.isfinite(result.mean_loss):
        reason = "training diverged to NaN; try a lower train.learning_rate"
        raise ReplyError(reason, Cause.DIVERGED)
    stats = RoundStats(
        edges=1,
        rows_trained=result.rows_trained,
        loss_sum=result.mean_loss * result.rows_trained,
        unknown_classes=_count_unknown_classes(spec, flows),
    )
    return Reply(result.rows, result.weights, stats)


def _rows_to_train_on(spec: ModelSpec, flows: Selection) -> Selection:
    """None of them, if the edge has no attacks and the spec has such edges skip the rounds."""
    if spec.benign_edges_rest:
        is_attack = np.append(~spec.classes.benign, False)[spec.classes.targets(flows)]
        if not is_attack.any():
            return flows.where(is_attack)
    return flows


def _count_unknown_classes(spec: ModelSpec, flows: Selection) -> dict[str, int]:
    label = flows.label
    unknown = label[(label != UNLABELLED) & (spec.classes.targets(flows) == UNLABELLED)]
    if not len(unknown):
        return {}
    return add_counts(
        {flows.table.labels[index].class_name: int(count)}
        for index, count in zip(*np.unique(unknown, return_counts=True), strict=True)
    )


def _reply(request: Request) -> dict[str, ArraySpec]:
    return {
        name: ArraySpec(array.shape, array.dtype, "weights" if name == PARAMETERS else "statistics")
        for name, array in request.arrays.items()
    }


TRAIN = Phase(
    message_type="train.default",
    rows="training",
    answer=_answer,
    reply=_reply,
    reduce=merge_updates,
    edge_share=lambda request: request.settings.edge_share,
    has_gateway_rounds=True,
)
