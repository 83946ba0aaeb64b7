"""Blocks that several networks share."""

from itertools import pairwise

import torch
from torch import Tensor, nn


class AlongFlow(nn.Module):
    """Each flow as a sequence: flows by positions by channels.

    Without a projection, the positions are the flow's own features.
    """

    def __init__(self, width: int, projection: tuple[int, int] | None) -> None:
        super().__init__()
        self.positions, self.channels = projection or (width, 1)
        size = self.positions * self.channels
        self.linear = nn.Linear(width, size) if projection else nn.Identity()

    def forward(self, windows: Tensor) -> Tensor:
        flat: Tensor = self.linear(windows)
        return flat.reshape(windows.shape[0] * windows.shape[1], self.positions, self.channels)


class Convolutions(nn.Sequential):
    """Layers for images, on a sequence. One row high and channels last, it needs no copy."""

    def forward(self, input: Tensor) -> Tensor:
        image = input.unsqueeze(1).permute(0, 3, 1, 2)
        for layer in self:
            image = layer(image)
        return image.permute(0, 2, 3, 1).squeeze(1)


def convolution(in_channels: int, channels: int, kernel: int = 3) -> nn.Module:
    return nn.Conv2d(in_channels, channels, kernel_size=(1, kernel), padding=(0, kernel // 2))


def halving() -> nn.Module:
    return nn.MaxPool2d((1, 2), ceil_mode=True)


def halved(positions: int, times: int) -> int:
    return -(-positions // (1 << times))


def dense(*widths: int, activation: type[nn.Module] = nn.ReLU, dropout: float = 0) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        layers += [nn.Linear(before, after), activation()]
        layers += [nn.Dropout(dropout)] if dropout else []
    return nn.Sequential(*layers)


def states_of(layer: nn.RNNBase, sequence: Tensor) -> Tensor:
    """Under autocast cuDNN would take float16, whose small gradients vanish without a scaler."""
    if sequence.is_cuda and torch.is_autocast_enabled("cuda"):
        with torch.autocast("cuda", enabled=False):
            return states_of(layer, sequence.float())
    states: Tensor = layer(sequence)[0]
    return states
