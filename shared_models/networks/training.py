"""One edge's training in one round. The optimiser starts afresh, so edges keep no state."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from shared_models.config.settings import Settings
from shared_models.flows.selection import Selection
from shared_models.flows.table import UNLABELLED
from shared_models.flows.windows import Windows, cut_windows
from shared_models.model.spec import ModelSpec
from shared_models.networks import imbalance
from shared_models.networks.base import Network
from shared_models.networks.blocks import Block, encode_windows
from shared_models.networks.devices import has_bfloat16
from shared_models.networks.train_step import TrainStep
from shared_models.util.cancellation import raise_if_cancelled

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


def precision_on(device: torch.device, settings: Settings) -> Literal["float32", "bfloat16"]:
    """`auto` is bfloat16 where arithmetic outweighs the casts: on a GPU, or in a large STWGA."""
    is_large = settings.model == "stwga" and settings.stwga.projection is None
    wanted = settings.train.precision
    is_worth_it = wanted == "bfloat16" or (wanted == "auto" and (is_large or device.type == "cuda"))
    return "bfloat16" if is_worth_it and has_bfloat16(device) else "float32"


def train_step_for(network: Network, spec: ModelSpec) -> TrainStep:
    settings, device = spec.settings, next(network.parameters()).device
    return TrainStep(
        network,
        len(spec.classes),
        weight_decay=settings.train.weight_decay,
        proximal_mu=settings.train.proximal_mu,
        bfloat16=network.has_fast_paths and precision_on(device, settings) == "bfloat16",
    )


def train_locally(
    network: Network,
    spec: ModelSpec,
    flows: Selection,
    *,
    progress: float,
    seed: int,
    train_step: TrainStep | None = None,
) -> Training:
    """Train in place, on the network's device. ``progress`` is the share of the run behind."""
    settings = spec.settings
    targets = spec.classes.targets(flows)
    counts = np.bincount(targets[targets != UNLABELLED], minlength=len(spec.classes))
    rows, epochs = int(counts.sum()), int(settings.local_epochs)
    if rows == 0:
        return Training(0, 0, 0.0)

    step, rng = train_step or train_step_for(network, spec), np.random.default_rng(seed)
    torch.default_generator.manual_seed(seed)  # `torch.manual_seed` takes a millisecond
    if step.device.type == "cuda":
        torch.cuda.manual_seed_all(seed)
    step.begin(settings.train.rate_at(progress), *_for_rare_classes(spec, counts))
    for _ in range(epochs):
        for block in _shuffled_blocks(spec, flows, targets, rng):
            if settings.train.imbalance == "smote":
                block = imbalance.resample(block, counts, rng)
            for batch in _batches(block, settings.batch_size, step.device):
                raise_if_cancelled()
                step(*batch)
    return Training(rows, rows * epochs, step.mean_loss())


def _for_rare_classes(
    spec: ModelSpec, counts: NDArray[np.int64]
) -> tuple[Tensor | None, Tensor | None]:
    """Offsets of the logits, and weights in the loss."""
    settings = spec.settings.train
    if settings.imbalance == "logit-adjustment":
        # An edge hardly pushes back on a class that is common elsewhere and absent here. So one
        # that a single edge claims counts as rare, or that edge could have it predicted everywhere.
        overall = np.array(
            [
                min(m.training_rows, (m.vouched_rows or m.training_rows) + own)
                for m, own in zip(spec.classes.members, counts, strict=True)
            ]
        )
        return torch.from_numpy(imbalance.logit_offsets(counts, overall, settings.balance)), None
    if settings.imbalance == "class-weights":
        return None, torch.from_numpy(imbalance.class_weights(counts, settings.balance))
    return None, None


def _shuffled_blocks(
    spec: ModelSpec, flows: Selection, targets: NDArray[np.int64], rng: np.random.Generator
) -> Iterator[Block]:
    encode = spec.encoder.bind(flows)
    labelled = targets != UNLABELLED
    parts: list[Windows] = []
    for windows in cut_windows(flows, spec.settings.window):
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
