"""The shape that all networks share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from shared_models.networks.inputs import FlowInput

NetworkFactory = Callable[[int, int], nn.Module]
"""Builds a user's network from the width of an encoded flow and the number of classes."""


class Network(nn.Module):
    """Maps windows of encoded flows to logits: windows by flows by classes."""

    def __init__(self, inputs: FlowInput) -> None:
        super().__init__()
        self.inputs = inputs
        self.pretraining = False
        """True in the rounds that train only a first part of the network."""

    def forward(self, numeric: Tensor, codes: Tensor) -> Tensor:
        return self.classify(self.inputs(numeric, codes))

    def classify(self, windows: Tensor) -> Tensor:
        raise NotImplementedError


class UserNetwork(Network):
    """A user's module. It sees single flows, unless its ``takes_windows`` is true."""

    def __init__(self, inputs: FlowInput, module: nn.Module) -> None:
        super().__init__(inputs)
        self.module = module

    def classify(self, windows: Tensor) -> Tensor:
        takes_windows = getattr(self.module, "takes_windows", False)
        logits: Tensor = self.module(windows if takes_windows else windows.flatten(0, 1))
        return logits if takes_windows else torch.unflatten(logits, 0, windows.shape[:2])
