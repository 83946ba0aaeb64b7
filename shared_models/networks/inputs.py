"""Expands each batch of encoded flows with one-hot codes, embeddings and quantile bins."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from shared_models.flows.table import UNKNOWN_CATEGORY

if TYPE_CHECKING:  # so that a network can be built with only torch and numpy
    from shared_models.config.settings import EncodingSettings
    from shared_models.flows.encoder import Encoder


class FlowInput(nn.Module):
    """Maps a flow to ``width`` values. The quantile bins follow the first ``plain_width``."""

    bin_columns: Tensor
    bin_gains: Tensor
    bin_offsets: Tensor
    one_hot_columns: Tensor
    one_hot_codes: Tensor

    def __init__(self, encoder: Encoder, settings: EncodingSettings) -> None:
        super().__init__()
        bins = [
            (column, low, high)
            for column, feature in enumerate(encoder.numeric)
            for low, high in pairwise(feature.bin_edges)
        ]
        sizes = [len(feature.keys) for feature in encoder.categorical]
        self.embedded_columns = [c for c, size in enumerate(sizes) if size > settings.one_hot_limit]
        # An unknown category is all zeros, both one-hot and embedded.
        self.embeddings = nn.ModuleList(
            nn.Embedding(sizes[column] + 1, settings.embedding_width, padding_idx=UNKNOWN_CATEGORY)
            for column in self.embedded_columns
        )
        one_hot = [
            (column, code)
            for column, size in enumerate(sizes)
            if column not in self.embedded_columns
            for code in range(1, size + 1)
        ]
        constants = {
            "bin_columns": torch.tensor([column for column, _, _ in bins], dtype=torch.int64),
            "bin_gains": torch.tensor([1 / (high - low) for _, low, high in bins]),
            "bin_offsets": torch.tensor([low for _, low, _ in bins]),
            "one_hot_columns": torch.tensor([column for column, _ in one_hot], dtype=torch.int64),
            "one_hot_codes": torch.tensor([code for _, code in one_hot], dtype=torch.int64),
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)
        embedded_width = len(self.embeddings) * settings.embedding_width
        self.plain_width = len(encoder.numeric) + len(one_hot) + embedded_width
        self.width = self.plain_width + len(bins)

    def forward(self, numeric: Tensor, codes: Tensor) -> Tensor:
        one_hot = codes[..., self.one_hot_columns] == self.one_hot_codes
        embedded = [
            embedding(codes[..., column])
            for column, embedding in zip(self.embedded_columns, self.embeddings, strict=True)
        ]
        parts = [numeric, one_hot.to(numeric.dtype), *embedded]
        if self.width > self.plain_width:
            bins = numeric.gather(-1, self.bin_columns.expand(*numeric.shape[:-1], -1))
            parts.append(bins.sub_(self.bin_offsets).mul_(self.bin_gains).clamp_(0, 1))
        return torch.cat(parts, dim=-1)
