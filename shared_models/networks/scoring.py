"""A network's answer for every flow of a selection, each exactly once."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from shared_models.blueprint import Blueprint
from shared_models.flows.selection import Selection
from shared_models.flows.windows import cut_windows
from shared_models.networks.base import Network
from shared_models.networks.blocks import encode_windows

_BATCH_FLOWS = 1024


class Verdicts(NamedTuple):
    """By position in the selection."""

    predicted: NDArray[np.int64]
    attack_score: NDArray[np.float32]
    """The summed probability of the classes that are not benign."""


def score_flows(network: Network, blueprint: Blueprint, flows: Selection) -> Verdicts:
    verdicts = Verdicts(np.empty(len(flows), np.int64), np.empty(len(flows), np.float32))
    attacks = ~blueprint.classes.benign
    encode = blueprint.encoder.bind(flows)
    device = next(network.parameters()).device
    network.eval()
    for group in cut_windows(flows, blueprint.settings.window):
        for windows in group.in_parts(_BATCH_FLOWS):
            batch = [torch.from_numpy(a).to(device) for a in encode_windows(windows, encode)]
            scored = windows.scored()
            with torch.inference_mode():
                probabilities = network(*batch).softmax(dim=-1).cpu().numpy()[scored]
            positions = windows.positions()[scored]
            verdicts.predicted[positions] = probabilities.argmax(axis=-1)
            verdicts.attack_score[positions] = probabilities[:, attacks].sum(axis=-1)
    return verdicts
