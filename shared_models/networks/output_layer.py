"""Reads and writes a network's output layer, and the features that go into it.

A layer is a matrix of classes by features, whose last column is the bias.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from shared_models.flows.selection import Selection
from shared_models.model.scoring import map_flows
from shared_models.model.spec import ModelSpec
from shared_models.networks.base import Network
from shared_models.networks.scoring import for_inference


def read_layer(layer: nn.Linear) -> NDArray[np.float64]:
    return torch.cat([layer.weight, layer.bias[:, None]], dim=1).detach().cpu().double().numpy()


@torch.no_grad()
def write_layer(layer: nn.Linear, matrix: NDArray[np.float64]) -> None:
    layer.weight.copy_(torch.tensor(matrix[:, :-1]))
    layer.bias.copy_(torch.tensor(matrix[:, -1]))


def features_of(
    network: Network, spec: ModelSpec, flows: Selection, wanted: NDArray[np.bool_]
) -> NDArray[np.float32]:
    """The input of the output layer for each wanted flow."""
    layer = network.output_layer()
    if layer is None:
        raise ValueError("the network has no output layer to refit")
    seen: list[Tensor] = []

    def features(numeric: Tensor, codes: Tensor, positions: Tensor) -> Tensor:
        network.forward_windows(numeric, codes, positions)
        return seen.pop().reshape(*positions.shape, -1)

    with layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        return map_flows(for_inference(network, features), layer.in_features, spec, flows, wanted)
