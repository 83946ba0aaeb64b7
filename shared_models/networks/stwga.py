"""STWGA: a CNN, gated attention and a Bi-LSTM along a flow, then a Bi-LSTM across flows."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from shared_models.networks.attention import GatedAttention
from shared_models.networks.base import Network
from shared_models.networks.inputs import FlowInput
from shared_models.networks.layers import (
    ChannelNorm,
    Convolutions,
    FlowAsSequence,
    convolution,
    max_pool,
    pooled_length,
    rnn_states,
)

if TYPE_CHECKING:  # so that a network can be built with only torch and numpy
    from shared_models.config.settings import StwgaSettings


class Stwga(Network):
    has_fast_paths = True

    def __init__(
        self, inputs: FlowInput, classes: int, settings: StwgaSettings, *, across_flows: bool
    ) -> None:
        super().__init__(inputs)
        self.sequence = FlowAsSequence(inputs.width, settings.projection)
        positions, channels = self.sequence.positions, self.sequence.channels
        first, second = settings.channels

        self.cnn = None
        if settings.cnn:  # Eqs. 4-9
            norm = nn.BatchNorm2d if settings.norm == "batch" else ChannelNorm
            self.cnn = Convolutions(
                *_convolution_block(channels, first, nn.ReLU(), norm),
                *_convolution_block(first, second, nn.Tanh(), norm),
            )
            positions, channels = pooled_length(positions, 2), second

        self.attention = None
        self.residual = settings.residual and channels == second
        if settings.attention:
            self.attention = GatedAttention(channels, second, settings.heads, positions)
            channels = second

        self.lstm = self.window_lstm = None
        if settings.lstm:  # Eqs. 10-16
            self.lstm = _bi_lstm(channels, settings.lstm_units)
            channels = 2 * settings.lstm_units
            if across_flows:
                self.window_lstm = _bi_lstm(channels, settings.lstm_units)
                channels *= 2
        self.output = nn.Linear(channels, classes)

    def flow_features(self, flows: Tensor) -> Tensor:
        sequence = self.sequence(flows)
        if self.cnn is not None:
            sequence = self.cnn(sequence)
        if self.attention is not None:
            attended = self.attention(sequence)
            sequence = sequence + attended if self.residual else attended
        if self.lstm is not None:
            sequence = rnn_states(self.lstm, sequence)
        features: Tensor = sequence.amax(dim=1)  # Eq. 17
        return features.view(*flows.shape[:2], -1)

    def classify(self, windows: Tensor) -> Tensor:
        if self.window_lstm is not None:
            windows = torch.cat([windows, rnn_states(self.window_lstm, windows)], dim=-1)
        logits: Tensor = self.output(windows)
        return logits


def _convolution_block(
    in_channels: int, channels: int, activation: nn.Module, norm: Callable[[int], nn.Module]
) -> list[nn.Module]:
    return [convolution(in_channels, channels), activation, max_pool(), norm(channels)]


def _bi_lstm(in_channels: int, units: int) -> nn.LSTM:
    return nn.LSTM(in_channels, units, batch_first=True, bidirectional=True)
