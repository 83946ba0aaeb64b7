"""One edge's training in one round. The optimiser starts afresh, so edges keep no state."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from shared_models.abandonment import stop_if_abandoned
from shared_models.blueprint import Blueprint
from shared_models.flows.selection import Selection
from shared_models.flows.table import UNLABELLED
from shared_models.flows.windows import Windows, cut_windows
from shared_models.networks import imbalance
from shared_models.networks.base import Network
from shared_models.networks.blocks import Block, encode_windows
from shared_models.settings import TrainSettings

_BLOCK_FLOWS = 1 << 16
_FEWEST_WINDOWS = 8
"""In a batch. A recurrent layer takes nearly as long over one window as over eight."""


@dataclass(frozen=True)
class Training:
    rows: int
    """The labelled rows, which are this edge's weight in the mean."""
    rows_trained: int
    """Those rows times the passes over them."""
    loss: float
    """The mean over the flows of all steps."""


def train_locally(
    network: Network, blueprint: Blueprint, flows: Selection, *, progress: float, seed: int
) -> Training:
    """Train in place, on the network's device. ``progress`` is the share of the run behind."""
    settings = blueprint.settings
    targets = blueprint.classes.targets(flows)
    counts = np.bincount(targets[targets != UNLABELLED], minlength=len(blueprint.classes))
    rows, epochs = int(counts.sum()), int(settings.local_epochs)
    if rows == 0:
        return Training(0, 0, 0.0)

    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    step = _Step(network.train(), blueprint, counts, learning_rate(settings.train, progress))
    for _ in range(epochs):
        for block in _shuffled_blocks(blueprint, flows, targets, rng):
            if settings.train.imbalance == "smote":
                block = imbalance.resample(block, counts, rng)
            for batch in _batches(block, settings.batch_size, step.device):
                stop_if_abandoned()
                step(*batch)
    return Training(rows, rows * epochs, step.mean_loss())


def learning_rate(settings: TrainSettings, progress: float) -> float:
    if settings.schedule == "constant":
        return settings.learning_rate
    return settings.learning_rate * (1 + math.cos(math.pi * progress)) / 2


class _Step:
    def __init__(
        self, network: Network, blueprint: Blueprint, counts: NDArray[np.int64], rate: float
    ) -> None:
        settings = blueprint.settings.train
        self._network = network
        self._parameters = list(network.parameters())
        self.device = self._parameters[0].device
        self._optimiser = torch.optim.AdamW(
            self._parameters, lr=rate, weight_decay=settings.weight_decay, fused=True
        )
        self._mu = settings.proximal_mu
        self._received = [p.detach().clone() for p in self._parameters] if self._mu else []
        self._offsets = self._weights = None
        if settings.imbalance == "logit-adjustment":
            overall = np.array([member.training_rows for member in blueprint.classes.members])
            self._offsets = self._tensor(imbalance.logit_offsets(counts, overall, settings.balance))
        elif settings.imbalance == "class-weights":
            self._weights = self._tensor(imbalance.class_weights(counts, settings.balance))
        # Totals stay on the device: reading one back each step would stall a GPU.
        self._loss_total = torch.zeros((), dtype=torch.float64, device=self.device)
        self._flow_total = torch.zeros_like(self._loss_total)

    def __call__(self, numeric: Tensor, codes: Tensor, targets: Tensor) -> None:
        logits = self._network(numeric, codes).flatten(0, 1)
        if self._offsets is not None:
            logits = logits + self._offsets
        loss = torch.nn.functional.cross_entropy(
            logits, targets.flatten(), self._weights, ignore_index=UNLABELLED, reduction="sum"
        )
        labelled = (targets != UNLABELLED).sum()
        self._optimiser.zero_grad()
        further = self._network.auxiliary_loss(targets.flatten())
        torch.autograd.backward(loss / labelled + (0 if further is None else further))
        if self._mu:  # the gradient of FedProx's mu/2 |w - w_received|^2
            for parameter, received in zip(self._parameters, self._received, strict=True):
                if parameter.grad is not None:
                    parameter.grad.add_(parameter.detach() - received, alpha=self._mu)
        self._optimiser.step()
        self._loss_total += loss.detach()
        self._flow_total += labelled

    def mean_loss(self) -> float:
        return float(self._loss_total / self._flow_total)

    def _tensor(self, values: NDArray[np.float64]) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.device)


def _shuffled_blocks(
    blueprint: Blueprint, flows: Selection, targets: NDArray[np.int64], rng: np.random.Generator
) -> Iterator[Block]:
    encode = blueprint.encoder.bind(flows)
    labelled = targets != UNLABELLED
    parts: list[Windows] = []
    for windows in cut_windows(flows, blueprint.settings.window):
        teaching = np.flatnonzero(labelled[windows.positions()].any(axis=1))
        parts += windows.take(rng.permutation(teaching)).in_parts(_BLOCK_FLOWS)
    for index in rng.permutation(len(parts)):
        yield Block(*encode_windows(parts[index], encode), targets[parts[index].positions()])


def _batches(block: Block, batch_size: int, device: torch.device) -> Iterator[tuple[Tensor, ...]]:
    """Batches of about one size."""
    windows, length = block.targets.shape
    count = math.ceil(windows / max(batch_size // length, 1 if length == 1 else _FEWEST_WINDOWS))
    tensors = [torch.from_numpy(array).to(device).tensor_split(count) for array in block]
    for batch in zip(*tensors, strict=True):
        # Batch norm refuses a single flow. Two copies have the same mean loss.
        yield batch if batch[2].numel() > 1 else tuple(torch.cat([part, part]) for part in batch)
