"""The publish check: edges count what a finished model calls their labelled flows.

The old and the new model may know different classes, so a request carries the list of true
classes to count under. Which rows count depends on the split, and never on the model.
"""

import numpy as np

from shared_models.federation.aggregation.limits import rescale_counts, row_cap
from shared_models.federation.aggregation.replies import RoundReplies
from shared_models.federation.family import ModelFamily
from shared_models.federation.messages import ArraySpec, Reply, Request
from shared_models.federation.phase import EdgeContext, Phase, SendRequest
from shared_models.federation.reply_checks import check_counts
from shared_models.flows.classes import ClassList
from shared_models.flows.splits import rows_to_check
from shared_models.flows.table import UNLABELLED
from shared_models.model.metrics import Confusion
from shared_models.model.predictions import Predictions
from shared_models.model.spec import ModelSpec
from shared_models.model.weights import Arrays

_ALLOWED_ROWS_OF_A_CLASS = 100


def ask_for_predictions(
    send: SendRequest, spec: ModelSpec, weights: Arrays, cut: float | None, true_classes: ClassList
) -> tuple[Confusion, set[str]]:
    """Counts of the true classes by the model's own classes, and the nodes that were left out."""
    arrays = weights | check_arrays(true_classes, cut)
    reply = send(CHECK, Request(spec, arrays, spec.settings.rounds, trip=1))
    return reply.arrays["counts"], set(reply.stats.left_out)


def check_arrays(true_classes: ClassList, cut: float | None) -> Arrays:
    """What a request carries beside the weights."""
    return {
        "true-classes": np.frombuffer(true_classes.model_dump_json().encode(), np.uint8),
        "cut": np.array([] if cut is None else [cut], np.float64),
    }


def _true_classes(request: Request) -> ClassList:
    return ClassList.model_validate_json(request.arrays["true-classes"].tobytes())


def _answer(edge: EdgeContext[ModelFamily], request: Request) -> Reply:
    spec, true_classes = request.spec, _true_classes(request)
    flows = edge.split.whole  # so that the windows are those that the detector would see
    targets = true_classes.targets(flows)
    is_validation = np.isin(flows.rows, edge.split.validation.rows)
    wanted = rows_to_check(flows, is_validation) & (targets != UNLABELLED)
    logits = edge.family.logits(spec, request.arrays, flows, wanted)
    cut = next(map(float, request.arrays["cut"]), None)
    predicted = Predictions.at(logits, spec.classes.benign, cut).predicted
    counts = np.zeros((len(true_classes), len(spec.classes)), np.int64)
    np.add.at(counts, (targets[wanted], predicted), 1)
    return Reply.of_edge(int(counts.sum()), {"counts": counts})


def _reply(request: Request) -> dict[str, ArraySpec]:
    shape = len(_true_classes(request)), len(request.spec.classes)
    return {"counts": ArraySpec(shape, np.int64, "counts")}


def _reduce(replies: RoundReplies) -> Reply:
    """Limits each class's rows, and not the errors, so that both models count on the same rows.

    A model may also miss an attack that only one edge has, and a limit on errors would hide that.
    """
    counts = np.array(replies.arrays("counts"))
    total = counts.sum(axis=0)
    for index, of_class in enumerate(counts.swapaxes(0, 1)):
        if replies.limits_claims and (cap := row_cap(of_class.sum(axis=1), replies.byzantine)):
            cap = max(cap, _ALLOWED_ROWS_OF_A_CLASS)
            total[index] = sum(rescale_counts(of_child, cap) for of_child in of_class)
    return Reply(int(total.sum()), {"counts": total})


CHECK = Phase(
    message_type="evaluate.check",
    rows="both",
    answer=_answer,
    reply=_reply,
    check=lambda request, reply: check_counts(reply.arrays["counts"], reply.rows),
    reduce=_reduce,
)
