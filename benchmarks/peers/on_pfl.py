"""Trains the workload with pfl's FedAvg, with one single-threaded torchrun worker for each core."""

import os
import sys
from functools import partial

import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data import FederatedDataset, get_user_sampler
from pfl.data.dataset import Dataset
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel

from benchmarks.peers import plain

work = plain.read_work(sys.argv[1])
network = plain.build(work)
network.loss, network.metrics = partial(plain.loss_of, network), lambda *rows: {}
edges = [plain.load(work, f"edge-{edge}") for edge in range(work["edges"])]


def shuffled_dataset(edge):
    order = torch.randperm(len(edges[edge][0]))
    return Dataset([part[order] for part in edges[edge]], user_id=edge)


class SaveEachRound(TrainingProcessCallback):
    def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
        if os.environ["RANK"] == "0":
            plain.save_round(work, central_iteration + 1, network.state_dict())
        return False, Metrics()


model = PyTorchModel(
    network, partial(torch.optim.Adam, fused=True), torch.optim.SGD(network.parameters(), 1)
)
sizes = {edge: len(rows[0]) for edge, rows in enumerate(edges)}  # pfl balances workers by these.
data = FederatedDataset(shuffled_dataset, get_user_sampler("minimize_reuse", list(sizes)), sizes)
FederatedAveraging().run(
    NNAlgorithmParams(work["rounds"], work["rounds"] + 1, len(edges), None),
    SimulatedBackend(data, None, postprocessors=[WeightByDatapoints()]),
    model,
    NNTrainHyperParams(work["batch_windows"], 1, work["learning_rate"]),
    NNEvalHyperParams(None),
    callbacks=[SaveEachRound()],
    send_metrics_to_platform=False,
)
