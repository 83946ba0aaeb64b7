"""The refit phase: edges send the loss and gradient of candidate output layers on their rows.

Under non-IID data, averaging leaves a network's features good but its output layer biased. The
cloud solves for the layer that fits all rows pooled. A layer is a matrix of classes by features,
whose last column is the bias. This module does not load torch, since gateways merge the phase.
"""

import hashlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Protocol

import numpy as np

from shared_models.families.neural.lbfgs import LayerSums, Matrix, minimise
from shared_models.federation.aggregation.replies import RoundReplies
from shared_models.federation.aggregation.sums import Contribution, add_replies, allowance
from shared_models.federation.messages import ArraySpec, Reply, Request
from shared_models.federation.phase import Ask, EdgeContext, Phase
from shared_models.federation.phases.survey import has_rows_to_survey
from shared_models.federation.reply_checks import ROUNDING, check_gram
from shared_models.flows.classes import ClassList
from shared_models.flows.selection import Selection
from shared_models.model.spec import ModelSpec
from shared_models.model.weights import PARAMETERS, Arrays
from shared_models.util.seeds import derive_rng

if TYPE_CHECKING:
    from shared_models.networks.output_layer import FrozenRows

_MOST_CURVATURE_VALUES = 8_000_000
_INT8_ROUNDING = 0.04
"""Of the largest gradient: four standard deviations of what int8 can add over the candidates."""
_ALLOWED_LOSS_PER_ROW, _MOST_LOSS_PER_ROW = 0.01, 100
_LONE_ATTACK_SHARE, _ALLOWED_LOSS_PER_LONE_ROW = 0.05, 6


class _FreezesRows(Protocol):
    def freeze_rows(
        self, request: Request, flows: Selection, rng: np.random.Generator, fewest_rows: int
    ) -> "FrozenRows": ...


def fits_in_a_message(layer: Matrix) -> bool:
    classes, features = layer.shape
    return bool(classes * features**2 <= _MOST_CURVATURE_VALUES)


def refit_output_layer(ask: Ask, spec: ModelSpec, weights: Arrays, layer: Matrix) -> Matrix:
    """``layer`` is the output layer of ``weights``."""

    def sums_at(layers: Matrix, with_curvature: bool) -> LayerSums:
        wanted = np.array([with_curvature])
        reply = ask(
            REFIT, weights | {"layers": layers.astype(np.float32), "wants-curvature": wanted}
        )
        sums = reply.arrays
        return LayerSums(reply.rows, sums["loss"], sums["gradient"], sums.get("curvature"))

    return minimise(_lower_unconfirmed_classes(layer, spec.classes), sums_at, spec.settings.refit)


def _lower_unconfirmed_classes(layer: Matrix, classes: ClassList) -> Matrix:
    """A class that only one edge has starts the refit as unlikely.

    An honest edge wins it back at little cost to the others. An edge that has invented it, for
    flows that the others know, keeps a loss far above theirs, and so has little influence.
    """
    lowered = layer.copy()
    lowered[:, -1] -= [
        np.log(max(m.training_rows / m.vouched_rows, 1)) if m.vouched_rows else 0
        for m in classes.members
    ]
    return lowered


def _answer(edge: EdgeContext[_FreezesRows], request: Request) -> Reply:
    # The features are the same in every round trip, so they are computed once.
    key = hashlib.sha256(request.arrays[PARAMETERS].tobytes()).digest(), request.spec
    if edge.cache.get("key") != key:
        flows = edge.split.training
        if not has_rows_to_survey(flows, request.settings):
            flows = flows.where(np.zeros(len(flows), np.bool_))
        rng = derive_rng(request.settings.seed, edge.name, "refit")
        edge.cache.update(
            key=key, rows=edge.family.freeze_rows(request, flows, rng, edge.fewest_rows)
        )
    frozen: FrozenRows = edge.cache["rows"]
    sums = frozen.sums(request.arrays["layers"], curvature=bool(request.arrays["wants-curvature"]))
    return Reply.of_edge(frozen.rows, sums)


def _reply(request: Request) -> dict[str, ArraySpec]:
    candidates, classes, features = shape = request.arrays["layers"].shape
    specs = {
        "loss": ArraySpec((candidates,), np.float64, "sums"),
        "gradient": ArraySpec(shape, np.float32, "gradients"),
    }
    if request.arrays["wants-curvature"]:
        specs["curvature"] = ArraySpec((classes, features, features), np.float32, "gram")
    return specs


def _check(request: Request, reply: Reply) -> None:
    """The loss is convex, so each candidate's tangent plane lies below all the others' losses."""
    if "curvature" in reply.arrays:
        check_gram("curvature", reply.arrays["curvature"])
    loss = reply.arrays["loss"]
    layers = request.arrays["layers"].reshape(len(loss), -1)
    slopes = reply.arrays["gradient"].reshape(layers.shape).astype(np.float64)
    rises = slopes[:, None] * (layers - layers[:, None])  # from each candidate, to each other
    rounding = ROUNDING * (loss + np.abs(rises).sum(axis=2) + reply.rows / 100)
    if {tier.up for tier in request.settings.tiers} & {"int8", "top-k"}:
        distances = np.linalg.norm(layers - layers[:, None], axis=2)
        rounding += _INT8_ROUNDING * np.abs(slopes).max() * distances
    if loss.min() < 0 or (loss + rounding < loss[:, None] + rises.sum(axis=2)).any():
        raise ValueError("gradients that do not fit its losses")


def _contributions(replies: RoundReplies) -> Iterator[Contribution]:
    """A row's gradient is at most its loss times its features' length, and its curvature alike."""
    allowed = allowance(replies, _ALLOWED_LOSS_PER_ROW)
    allowed += _ALLOWED_LOSS_PER_LONE_ROW * _lone_attack_rows(replies)
    width = replies.request.arrays["layers"].shape[2]

    def as_loss(sizes: list[np.typing.ArrayLike], scale: float) -> Contribution:
        stacked = np.array(sizes, np.float64)
        return Contribution("loss", stacked, allowed * scale, _MOST_LOSS_PER_ROW * scale)

    yield as_loss([*replies.arrays("loss")], 1)
    gradients = replies.arrays("gradient")
    yield as_loss([np.linalg.matrix_norm(g.astype(np.float64)) for g in gradients], width**0.5)
    if "curvature" in replies.replies[0].arrays:
        curvatures = replies.arrays("curvature")
        yield as_loss([np.linalg.trace(c, dtype=np.float64) for c in curvatures], width)


def _lone_attack_rows(replies: RoundReplies) -> float:
    """The rows of small attack classes that only one edge has.

    That edge has nearly all of the loss. It must still count, or an attack that is labelled at one
    site would never be learned.
    """
    most = _LONE_ATTACK_SHARE * replies.federation_rows()
    classes = replies.request.spec.classes.members
    lone = [member.training_rows for member in classes if member.vouched_rows and not member.benign]
    return min(sum(rows for rows in lone if rows <= most), most)


REFIT = Phase(
    message_type="train.refit",
    rows="training",
    answer=_answer,
    reply=_reply,
    check=_check,
    reduce=lambda replies: add_replies(replies, _contributions(replies)),
)
