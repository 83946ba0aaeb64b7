"""A network's state as two flat arrays, which is how it travels and is merged.

``parameters`` are what training moves. ``buffers`` are statistics such as batch norm's: they are
only ever averaged, and ride as float64 so that an integer counter comes back as one.
"""

from collections.abc import Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

Weights = dict[str, NDArray[Any]]
_WIRE_TYPES = {"parameters": torch.float32, "buffers": torch.float64}


def read_weights(network: nn.Module) -> Weights:
    weights = {}
    for kind, tensors in _state(network).items():
        pieces = [tensor.detach().flatten().to(_WIRE_TYPES[kind]) for tensor in tensors]
        flat = torch.cat(pieces) if pieces else torch.empty(0, dtype=_WIRE_TYPES[kind])
        weights[kind] = flat.cpu().numpy()
    return weights


@torch.no_grad()
def write_weights(network: nn.Module, weights: Mapping[str, NDArray[Any]]) -> None:
    """Every tensor keeps its shape, dtype and device."""
    for kind, tensors in _state(network).items():
        pieces = torch.split(torch.tensor(weights[kind]), [t.numel() for t in tensors])
        for tensor, piece in zip(tensors, pieces, strict=True):
            tensor.copy_((piece if tensor.is_floating_point() else piece.round()).view_as(tensor))


def read_tensors(network: nn.Module) -> Weights:
    """The state by tensor name, as a model folder stores it."""
    return {name: t.cpu().contiguous().numpy() for name, t in network.state_dict().items()}


def write_tensors(network: nn.Module, tensors: Mapping[str, NDArray[Any]]) -> None:
    network.load_state_dict({name: torch.tensor(array) for name, array in tensors.items()})


def _state(network: nn.Module) -> dict[str, list[Tensor]]:
    stored = network.state_dict().keys()
    return {
        "parameters": list(network.parameters()),
        "buffers": [buffer for name, buffer in network.named_buffers() if name in stored],
    }
