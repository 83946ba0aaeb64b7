"""An edge's part in refitting the output layer: sums over its rows, on frozen features.

A layer is a matrix of classes by features, whose last column is the bias.
Shapes: N rows, K classes, D features with the constant 1, C candidate layers.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from shared_models.flows.selection import Selection
from shared_models.flows.table import UNLABELLED
from shared_models.model.scoring import map_flows
from shared_models.model.spec import ModelSpec
from shared_models.networks.base import Network
from shared_models.networks.devices import translate_memory_errors
from shared_models.networks.scoring import for_inference

_MAX_ROWS_PER_CLASS = 4000
"""A larger class is sampled, which bounds an edge's memory and time."""


def read_layer(layer: nn.Linear) -> NDArray[np.float64]:
    return torch.cat([layer.weight, layer.bias[:, None]], dim=1).detach().cpu().double().numpy()


@torch.no_grad()
def write_layer(layer: nn.Linear, matrix: NDArray[np.float64]) -> None:
    layer.weight.copy_(torch.tensor(matrix[:, :-1]))
    layer.bias.copy_(torch.tensor(matrix[:, -1]))


def features_of(
    network: Network, spec: ModelSpec, flows: Selection, wanted: NDArray[np.bool_]
) -> NDArray[np.float32]:
    """The input of the output layer for each wanted flow."""
    layer = network.output_layer()
    if layer is None:
        raise ValueError("the network has no output layer to refit")
    seen: list[Tensor] = []

    def features(numeric: Tensor, codes: Tensor, positions: Tensor) -> Tensor:
        network.forward_windows(numeric, codes, positions)
        return seen.pop().reshape(*positions.shape, -1)

    with layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        return map_flows(for_inference(network, features), layer.in_features, spec, flows, wanted)


@dataclass(frozen=True)
class FrozenRows:
    """A weighted sample of an edge's rows, as the output layer sees them."""

    features: Tensor
    targets: Tensor
    weights: Tensor
    """How many of the edge's rows each one stands for."""
    offsets: Tensor
    """Logit adjustment by the federation's prior, since the loss is that of all rows pooled."""
    rows: int

    @classmethod
    def of(
        cls,
        network: Network,
        spec: ModelSpec,
        flows: Selection,
        rng: np.random.Generator,
        fewest_rows: int = 1,
    ) -> Self:
        """Sample each class and compute its features. Sampling keeps at least ``fewest_rows``."""
        targets = spec.classes.targets(flows)
        weights = np.zeros(len(flows), np.float32)
        for target in np.setdiff1d(targets, [UNLABELLED]):
            members = np.flatnonzero(targets == target)
            kept = rng.permutation(members)[: max(_MAX_ROWS_PER_CLASS, fewest_rows)]
            weights[kept] = len(members) / len(kept)
        wanted = weights > 0
        features = torch.from_numpy(features_of(network, spec, flows, wanted))
        overall = torch.tensor([member.training_rows for member in spec.classes.members])
        return cls(
            features=nn.functional.pad(features, (0, 1), value=1),
            targets=torch.from_numpy(targets[wanted]),
            weights=torch.from_numpy(weights[wanted]),
            offsets=spec.settings.refit.balance * torch.log(overall + 1.0),
            rows=int(np.count_nonzero(targets != UNLABELLED)),
        )

    @translate_memory_errors()
    def sums(
        self, layers: NDArray[np.float32], *, curvature: bool
    ) -> dict[str, NDArray[np.floating]]:
        """Cross-entropy and its gradient for each candidate; curvature (K, D, D) for the first."""
        candidates = torch.tensor(layers)
        one_hot = nn.functional.one_hot(self.targets, candidates.shape[1]).T
        log_p = (candidates @ self.features.T + self.offsets[:, None]).log_softmax(dim=1)  # C K N
        # Tiny probabilities would become denormal numbers, which are a hundred times slower.
        p = log_p.clamp(min=-30).exp()
        sums = {
            "loss": -((log_p * one_hot).sum(dim=1).double() @ self.weights.double()),
            "gradient": ((p - one_hot) * self.weights) @ self.features,
        }
        if curvature:
            # A badly misclassified row has almost no curvature, which would make the step huge.
            # So each row adds some for its true class.
            row_curvature = (1 - p[0]) * (p[0] + one_hot / 4) * self.weights
            sums["curvature"] = torch.stack(
                [(self.features.T * c) @ self.features for c in row_curvature]
            )
        return {name: total.numpy() for name, total in sums.items()}
