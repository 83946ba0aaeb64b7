"""Logistic regression in NumPy, as an example of a second model family with a phase of its own.

Edges sum the gradient of their rows at the cloud's weights, and the cloud takes the steps.
"""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from shared_models.families.plugins import FamilyEntry
from shared_models.federation.family import TrainedRound, TrainingState
from shared_models.federation.messages import ArraySpec, Reply, RoundStats
from shared_models.federation.phase import Phase
from shared_models.model.onnx_session import OUTPUT
from shared_models.model.scoring import map_flows

MODEL = "example:logistic"
STEPS_PER_ROUND, LEARNING_RATE = 5, 1.0


def linear(weights, numeric):
    return numeric @ weights["slopes"] + weights["intercepts"]


def answer_with_gradient(edge, request):
    spec, flows = request.spec, edge.split.training
    targets = spec.classes.targets(flows)
    labelled = np.flatnonzero(targets >= 0)
    numeric, truth = spec.encoder.bind(flows)(labelled).numeric, targets[labelled]
    logits = linear(request.arrays, numeric)
    log_p = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    errors = np.exp(log_p) - np.eye(len(spec.classes))[truth]
    loss = -log_p[np.arange(len(truth)), truth].sum()
    stats = RoundStats(edges=1, rows_trained=len(truth), loss_sum=loss)
    return Reply(len(truth), {"slopes": numeric.T @ errors, "intercepts": errors.sum(0)}, stats)


GRADIENT = Phase(
    message_type="train.gradient",
    rows="training",
    answer=answer_with_gradient,
    reply=lambda request: {
        name: ArraySpec(array.shape, np.float64, "sums") for name, array in request.arrays.items()
    },
)


class LogisticFamily:
    device_type = "cpu"

    def initial_weights(self, spec):
        shape = len(spec.encoder.numeric), len(spec.classes)
        return {"slopes": np.zeros(shape, np.float32), "intercepts": np.zeros(shape[1], np.float32)}

    def warm_start(self, previous, spec):
        return previous.tensors if previous.spec.classes.names == spec.classes.names else None

    def train_round(self, ask, spec, state, number):
        weights = state.weights
        for _ in range(STEPS_PER_ROUND):
            total = ask(GRADIENT, weights)
            weights = {
                name: np.float32(weights[name] - LEARNING_RATE * gradient / total.rows)
                for name, gradient in total.arrays.items()
            }
        return TrainedRound(TrainingState(weights, {}), total.stats)

    def refit_steps(self, spec):
        return 0

    def logits(self, spec, weights, flows, wanted=None, *, cloud_round=None):
        def score(encoded, positions):
            return linear(weights, encoded.numeric)[positions]

        return map_flows(score, len(spec.classes), spec, flows, wanted)

    def export_tensors(self, spec, weights):
        return weights

    def export_onnx(self, spec, weights):
        value = helper.make_tensor_value_info
        graph = helper.make_graph(
            [
                helper.make_node("Gemm", ["numeric", "slopes", "intercepts"], ["of_each_flow"]),
                helper.make_node("Gather", ["of_each_flow", "positions"], [OUTPUT]),
            ],
            "logistic",
            [
                value("numeric", TensorProto.FLOAT, [None, None]),
                value("positions", TensorProto.INT64, [None, None]),
            ],
            [value(OUTPUT, TensorProto.FLOAT, [None, None, None])],
            [numpy_helper.from_array(weights[name], name) for name in ("slopes", "intercepts")],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
        return model.SerializeToString()

    def weights_of(self, model):
        return model.tensors


LOGISTIC = FamilyEntry([MODEL], [GRADIENT], lambda plugins, hardware: LogisticFamily())
