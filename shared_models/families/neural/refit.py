"""The refit phase: edges send the gradient of a fresh batch at the cloud's weights.

Under non-IID data, averaging pulls a network towards one edge's classes after another. Summed
gradients are those of the pooled rows, whatever the skew. This module does not load torch, since
gateways merge the phase.

Parents clip each edge's gradient to a limit that the cloud sets from the lengths of all edges'
earlier gradients. They ignore direction, because honest gradients cancel at the optimum.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from shared_models.families.neural.refit_batches import (
    BatchSampler,
    WeightedWindows,
    lone_attack_weight,
)
from shared_models.federation.aggregation.limits import row_cap
from shared_models.federation.aggregation.replies import RoundReplies
from shared_models.federation.aggregation.rules import assumed_byzantine
from shared_models.federation.aggregation.vectors import Doubles, weighted_sum
from shared_models.federation.messages import ArraySpec, Reply, Request, RoundStats
from shared_models.federation.phase import Ask, EdgeContext, Phase
from shared_models.flows.encoder import Encoded
from shared_models.flows.table import Rows
from shared_models.model.spec import ModelSpec
from shared_models.model.weights import Arrays
from shared_models.util.seeds import derive_rng

REFITTED = "refitted"
"""The request's array of the parameters that the refit solves for."""
_SIZE_SLACK = 3
"""An edge that is over the cap on rows may have a gradient up to this many times as long."""
LENGTH_OF_A_WRONG_ROW = 8
"""About the length of the gradient of one row that the network gets wrong."""
_GATEWAY_SLACK = 4
"""A gateway may report edges' gradients this many times as long as the other gateways do."""


class GradientLimits(NamedTuple):
    usual_length: float = np.inf
    """The usual length of an edge's gradient. The other fields are multiples of it."""
    clip_at: float = 1
    distrust_from: float = 1
    """A gradient that is longer still counts for less, the longer it is."""
    flag_from: float = np.inf


class SummedGradient(NamedTuple):
    gradient: NDArray[np.float32]
    lengths: Doubles
    """Those of the edges' longest gradients before clipping, in descending order."""
    stats: RoundStats


class _ComputesGradients(Protocol):
    def gradient(
        self,
        request: Request,
        batch: Sequence[WeightedWindows],
        offsets: Doubles,
        encode: Callable[[Rows], Encoded],
        seed: int,
    ) -> tuple[NDArray[np.float32], float]:
        """The gradient of the batch's weighted loss with respect to `REFITTED`, and that loss."""


def ask_for_gradient(
    ask: Ask, fixed: Arrays, refitted: NDArray[np.float32], limits: GradientLimits
) -> SummedGradient:
    """``fixed`` has whatever weights the refit leaves alone."""
    reply = ask(REFIT, fixed | {REFITTED: refitted, "limits": np.array(limits)})
    return SummedGradient(reply.arrays["gradient"], reply.arrays["lengths"], reply.stats)


def edge_share(spec: ModelSpec) -> float:
    """The share of the edges that a trip asks."""
    return min(spec.settings.refit.max_edges / (spec.edges or 1), 1)


def lengths_kept(spec: ModelSpec) -> int:
    """One more than the edges that may be Byzantine, so that the last length is an honest one."""
    asked = max(round(edge_share(spec) * (spec.edges or 0)), 2)
    return 1 + max(assumed_byzantine(t.rule, spec.settings, asked) for t in spec.settings.tiers)


def _answer(edge: EdgeContext[_ComputesGradients], request: Request) -> Reply:
    spec, flows = request.spec, edge.split.training
    if (cached := edge.cache.get("spec")) is not spec and cached != spec:
        sampler = BatchSampler(spec, flows, edge.fewest_rows)
        edge.cache.update(spec=spec, sampler=sampler, encode=spec.encoder.bind(flows))
    sampler, rng = edge.cache["sampler"], derive_rng(spec.settings.seed, edge.name, request.trip)
    arrays = {name: array.zeros() for name, array in _reply(request).items()}
    if sampler.rows < spec.settings.survey_min_rows:
        return Reply.of_edge(0, arrays)
    batch = sampler.draw(rng, scale=1 / edge_share(spec))
    seed = int(rng.integers(1 << 62))
    arrays["gradient"], loss = edge.family.gradient(
        request, batch, sampler.offsets, edge.cache["encode"], seed
    )
    arrays["lone-attack-weight"] += sampler.lone_attack_weight
    rows = sum(np.count_nonzero(part.weights) for part in batch)
    weight = sum(float(part.weights.sum()) for part in batch)
    mean_loss = loss / weight if weight and np.isfinite(loss) else 0
    return Reply(
        sampler.rows, arrays, RoundStats(edges=1, rows_trained=rows, loss_sum=mean_loss * rows)
    )


def _reply(request: Request) -> dict[str, ArraySpec]:
    """An edge's `lengths` are ignored, since its parent measures its gradient."""
    return {
        "gradient": ArraySpec(request.arrays[REFITTED].shape, np.float32, "gradients"),
        "lengths": ArraySpec((lengths_kept(request.spec),), np.float64, "sums"),
        "lone-attack-weight": ArraySpec((1,), np.float64, "sums"),
    }


def _check(request: Request, reply: Reply) -> None:
    if min(reply.arrays["lengths"].min(), reply.arrays["lone-attack-weight"].min()) < 0:
        raise ValueError("a negative length or weight")


def _reduce(replies: RoundReplies) -> Reply:
    spec, limits = replies.request.spec, GradientLimits(*replies.request.arrays["limits"])
    gradients = replies.arrays("gradient")
    lengths = np.array([np.linalg.norm(gradient.astype(np.float64)) for gradient in gradients])
    if replies.tier.of_edges:
        sizes = np.minimum(replies.claimed_rows / replies.rows, _SIZE_SLACK)
        of_edges = lengths / sizes
    else:
        sizes, of_edges = _edges_under(replies), _reported_lengths(replies)
    # An edge that alone has an attack has nearly all of the loss, until the attack is learned.
    most_weight = lone_attack_weight(spec)
    lone_weights = np.minimum(np.concatenate(replies.arrays("lone-attack-weight")), most_weight)
    for_lone_attack = LENGTH_OF_A_WRONG_ROW * lone_weights / edge_share(spec)
    excess = lengths / (sizes * limits.usual_length + for_lone_attack)
    replies.flag(excess > limits.flag_from, "its gradients are far longer than the others'")
    kept = np.ones(len(gradients))
    if replies.limits_claims:
        kept /= np.maximum(excess / limits.clip_at, 1)
        kept /= np.maximum(excess / limits.distrust_from, 1) ** 2
    count = lengths_kept(spec)
    arrays: Arrays = {
        "gradient": weighted_sum(gradients, kept).astype(np.float32),
        "lengths": np.sort(np.append(of_edges, np.zeros(count)))[::-1][:count],
        "lone-attack-weight": np.minimum(lone_weights.sum(keepdims=True), most_weight),
    }
    return Reply(int(replies.rows.sum()), arrays)


def _edges_under(replies: RoundReplies) -> Doubles:
    """The edges that each gateway may count for."""
    edges = [max(reply.stats.edges, 1) for reply in replies.replies]
    return np.minimum(np.array(edges, np.float64), row_cap(edges, replies.byzantine) or np.inf)


def _reported_lengths(replies: RoundReplies) -> Doubles:
    """A hostile gateway could otherwise raise the limit that it is held to."""
    reported = np.array(replies.arrays("lengths"))
    has_majority = len(reported) > 2
    trusted = np.sort(reported.max(axis=1))[-1 - replies.byzantine * has_majority]
    capped: Doubles = np.minimum(reported, _GATEWAY_SLACK * trusted)
    return capped.ravel()


REFIT = Phase(
    message_type="train.refit",
    rows="training",
    answer=_answer,
    reply=_reply,
    check=_check,
    reduce=_reduce,
    edge_share=lambda request: edge_share(request.spec),
    skips_stragglers=True,
    codec=lambda settings: settings.refit.compression,
    lossy_arrays=(REFITTED,),
)
