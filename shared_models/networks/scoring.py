"""A network's answer for every flow of a selection, each exactly once."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from shared_models.flows.selection import Selection
from shared_models.flows.windows import cut_windows
from shared_models.model.spec import ModelSpec
from shared_models.networks.base import Network
from shared_models.util.cancellation import raise_if_cancelled

_BATCH_FLOWS = 1024


def score_flows(
    network: Network,
    spec: ModelSpec,
    flows: Selection,
    wanted: NDArray[np.bool_] | None = None,
) -> NDArray[np.float32]:
    """Logits: flows by classes."""
    return map_flows(network, network.over_windows, len(spec.classes), spec, flows, wanted)


def map_flows(
    network: Network,
    function: Callable[[Tensor, Tensor, Tensor], Tensor],
    width: int,
    spec: ModelSpec,
    flows: Selection,
    wanted: NDArray[np.bool_] | None = None,
) -> NDArray[np.float32]:
    """``width`` values for each ``wanted`` flow, from a function like `over_windows`."""
    wanted = np.ones(len(flows), np.bool_) if wanted is None else wanted
    place = np.cumsum(wanted) - 1
    result = np.empty((np.count_nonzero(wanted), width), np.float32)
    encode = spec.encoder.bind(flows)
    device = next(network.parameters()).device
    if network.training:  # it visits every module
        network.eval()
    for group in cut_windows(flows, spec.settings.window):
        needed = np.flatnonzero((wanted[group.positions()] & group.scored()).any(axis=1))
        for windows in group.take(needed).in_parts(_BATCH_FLOWS):
            raise_if_cancelled()
            positions = windows.positions()
            each_once, places = np.unique(positions, return_inverse=True)
            distinct, copies = encode(each_once).distinct()
            batch = [torch.from_numpy(array).to(device) for array in (*distinct, copies[places])]
            kept = windows.scored() & wanted[positions]
            with torch.inference_mode():
                result[place[positions[kept]]] = function(*batch).cpu().numpy()[kept]
    return result
