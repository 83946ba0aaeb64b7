"""Runs a torch network over a selection of flows."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from shared_models.flows.encoder import Encoded
from shared_models.flows.selection import Selection
from shared_models.flows.table import Rows
from shared_models.model.scoring import WindowFunction, map_flows
from shared_models.model.spec import ModelSpec
from shared_models.model.weights import Logits
from shared_models.networks.base import Network


def score_flows(
    network: Network, spec: ModelSpec, flows: Selection, wanted: NDArray[np.bool_] | None = None
) -> Logits:
    function = for_inference(network, network.forward_windows)
    return map_flows(function, len(spec.classes), spec, flows, wanted)


def for_inference(
    network: Network, function: Callable[[Tensor, Tensor, Tensor], Tensor]
) -> WindowFunction:
    """Adapt a function like `forward_windows` to NumPy arrays, and put the network in eval mode."""
    device = next(network.parameters()).device
    if network.training:  # `eval` visits every module
        network.eval()

    def on_arrays(flows: Encoded, positions: Rows) -> NDArray[np.float32]:
        batch = [torch.from_numpy(array).to(device) for array in (*flows, positions)]
        with torch.inference_mode():
            return function(*batch).cpu().numpy()

    return on_arrays
