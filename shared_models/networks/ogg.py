"""OGG: a feature transform, a GCN on each window's nearest-neighbour graph, and a BiGRU."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from shared_models.networks.base import Network
from shared_models.networks.graph import (
    GraphConvolution,
    UnitLength,
    Whitening,
    identity_mask,
    nearest_neighbours,
    normalised_adjacency,
)
from shared_models.networks.gru import Gru
from shared_models.networks.inputs import FlowInput
from shared_models.networks.layers import dense

if TYPE_CHECKING:  # so that a network can be built with only torch and numpy
    from shared_models.config.settings import OggSettings


class Ogg(Network):
    def __init__(
        self, inputs: FlowInput, classes: int, settings: OggSettings, *, pretrained: bool
    ) -> None:
        super().__init__(inputs)
        self.settings = settings
        self.has_fast_paths = settings.metric != "mahalanobis"
        first, second = settings.transform_units
        width = inputs.width
        self.transform = self.transform_output = None
        if settings.transform:  # Eqs. 4-6
            self.transform = dense(inputs.width, first, second, activation=nn.Tanh)
            width = inputs.plain_width + second
            if pretrained:
                self.transform_output = nn.Linear(second, classes)
        self.metric: nn.Module = nn.Identity()
        if settings.metric == "cosine":
            self.metric = UnitLength()
        elif settings.metric == "mahalanobis":
            self.metric = Whitening(width)
        units = settings.gcn_units
        self.gcn = nn.ModuleList([GraphConvolution(width, units), GraphConvolution(units, units)])
        self.gru = Gru(units, settings.gru_units, bidirectional=True)
        self.output = nn.Linear(2 * settings.gru_units, classes)

    def flow_features(self, flows: Tensor) -> Tensor:
        if self.pretraining and self.transform is not None:
            transformed: Tensor = self.transform(flows)
            return transformed
        return self.nodes(flows)

    def classify(self, windows: Tensor) -> Tensor:
        if self.pretraining and self.transform_output is not None:
            return self.transform_output.forward(windows)
        nodes = windows
        adjacency = self.adjacency(nodes.detach())
        for layer in self.gcn:
            nodes = layer(adjacency, nodes)
        logits: Tensor = self.output(self.gru.states(nodes))
        return logits

    def nodes(self, flows: Tensor) -> Tensor:
        """Eq. 7's z. Only the transform sees the bins, which would dominate the distances in z."""
        if self.transform is None:
            return flows
        nodes = torch.cat([flows[..., : self.inputs.plain_width], self.transform(flows)], dim=-1)
        # A pretrained transform is frozen, and so are the embeddings that feed it.
        return nodes if self.transform_output is None else nodes.detach()

    def adjacency(self, nodes: Tensor) -> Tensor:
        nearest = nearest_neighbours(self.metric(nodes), self.settings.neighbours)
        adjacency = normalised_adjacency(nearest)
        if self.settings.residual:
            # Two flows linked only to each other would otherwise come out identical.
            adjacency = adjacency + identity_mask(nodes).to(adjacency.dtype)
        return adjacency
