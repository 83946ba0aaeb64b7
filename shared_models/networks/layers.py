"""Layers that several networks share."""

from itertools import pairwise

import torch
from torch import Tensor, nn


class FlowAsSequence(nn.Module):
    """Turns each flow into a sequence. The output is flows by positions by channels.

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
    """Runs 2-D layers on a sequence. Viewing it as a channels-last image avoids a copy."""

    def forward(self, input: Tensor) -> Tensor:
        image = input.unsqueeze(1).permute(0, 3, 1, 2)
        for layer in self:
            image = layer(image)
        return image.permute(0, 2, 3, 1).squeeze(1)


class ChannelNorm(nn.LayerNorm):
    """Layer norm over the channels at each position of an image."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def convolution(in_channels: int, channels: int, kernel: int = 3) -> nn.Module:
    return nn.Conv2d(in_channels, channels, kernel_size=(1, kernel), padding=(0, kernel // 2))


def max_pool() -> nn.Module:
    return nn.MaxPool2d((1, 2), ceil_mode=True)


def pooled_length(positions: int, times: int) -> int:
    """The number of positions that are left after `max_pool` has run ``times`` times."""
    return -(-positions // (1 << times))


def dense(*widths: int, activation: type[nn.Module] = nn.ReLU, dropout: float = 0) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        layers += [nn.Linear(before, after), activation()]
        layers += [nn.Dropout(dropout)] if dropout else []
    return nn.Sequential(*layers)


def rnn_states(layer: nn.RNNBase, sequence: Tensor) -> Tensor:
    """Run a recurrent layer, and return its state at each step.

    On a GPU it runs in float32. Autocast would give cuDNN float16, in which small gradients vanish.
    """
    if sequence.is_cuda and torch.is_autocast_enabled("cuda"):
        with torch.autocast("cuda", enabled=False):
            return rnn_states(layer, sequence.float())
    states: Tensor = layer(sequence)[0]
    return states
