"""A network's state as two flat arrays, which is how it is sent and aggregated.

``parameters`` are the trained weights. ``buffers`` are statistics such as batch norm's. They are
only ever averaged, and are sent as float64 so that an integer counter stays exact.
"""

from collections.abc import Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from shared_models.model.weights import PARAMETERS, Arrays

BUFFERS = "buffers"


class FlatWeights:
    """Reads and writes the weights of a network that stays on its device, with few transfers."""

    def __init__(self, network: nn.Module) -> None:
        stored = network.state_dict().keys()
        self._parameters: list[Tensor] = list(network.parameters())
        # A module may replace its buffer, so this keeps the module and the buffer's name.
        self._buffers = [
            (network.get_submodule(name.rpartition(".")[0]), name.rpartition(".")[2])
            for name, _ in network.named_buffers()
            if name in stored
        ]
        sizes = [parameter.numel() for parameter in self._parameters]
        self._flat = torch.empty(sum(sizes), dtype=torch.float32, device=self._parameters[0].device)
        self._pieces = list(map(Tensor.view_as, torch.split(self._flat, sizes), self._parameters))

    @torch.no_grad()
    def read(self) -> Arrays:
        torch._foreach_copy_(self._pieces, self._parameters)
        buffers = [getattr(*place).flatten().double().cpu() for place in self._buffers]
        return {
            PARAMETERS: self._flat.to("cpu", copy=True).numpy(),
            BUFFERS: torch.cat([torch.empty(0, dtype=torch.float64), *buffers]).numpy(),
        }

    @torch.no_grad()
    def write(self, weights: Mapping[str, NDArray[Any]]) -> None:
        """Copy the weights in place, so every tensor keeps its shape, dtype and device."""
        self._flat.copy_(torch.tensor(weights[PARAMETERS]))
        torch._foreach_copy_(self._parameters, self._pieces)
        buffers = [getattr(*place) for place in self._buffers]
        pieces = torch.split(torch.tensor(weights[BUFFERS]), [b.numel() for b in buffers])
        for buffer, piece in zip(buffers, pieces, strict=True):
            buffer.copy_((piece if buffer.is_floating_point() else piece.round()).view_as(buffer))


def read_weights(network: nn.Module) -> Arrays:
    return FlatWeights(network).read()


def write_weights(network: nn.Module, weights: Mapping[str, NDArray[Any]]) -> None:
    FlatWeights(network).write(weights)


def read_tensors(network: nn.Module) -> Arrays:
    """The state by tensor name, as a model folder stores it."""
    return {name: t.cpu().contiguous().numpy() for name, t in network.state_dict().items()}


def write_tensors(network: nn.Module, tensors: Mapping[str, NDArray[Any]]) -> None:
    network.load_state_dict({name: torch.tensor(array) for name, array in tensors.items()})
