"""OGG's nearest-neighbour graph over a window, and its graph convolution (Eqs. 9-13)."""

from typing import Self

import torch
from torch import Tensor, nn

# Copies of a flow can differ in their last bits after a matrix product. They must still tie.
_TIE_RELATIVE = 1e-5
_TIE_ABSOLUTE = 1e-9


def identity_mask(windows: Tensor) -> Tensor:
    """A boolean identity matrix of flows by flows. ONNX Runtime has no boolean `eye`."""
    places = torch.arange(windows.shape[1], device=windows.device)
    return places == places[:, None]


def nearest_neighbours(points: Tensor, neighbours: int) -> Tensor:
    """Eqs. 9-12: which flows are among each flow's k nearest in its window, ties included."""
    points = points.double()
    norms = points.square().sum(dim=-1)
    squared = norms[:, :, None] + norms[:, None, :] - 2 * points @ points.transpose(1, 2)
    itself = identity_mask(points)
    squared = squared.clamp(min=0).masked_fill(itself, torch.inf)
    if neighbours == 1:
        furthest = squared.amin(dim=-1, keepdim=True)
    else:  # padded, since a window may have fewer than k flows
        padded = nn.functional.pad(squared, (0, neighbours), value=torch.inf)
        furthest = padded.topk(neighbours, largest=False).values[..., -1:]
    return (squared <= furthest * (1 + _TIE_RELATIVE) + _TIE_ABSOLUTE) & ~itself


def normalised_adjacency(nearest: Tensor) -> Tensor:
    """Eq. 13's D^-1/2 (A + I) D^-1/2, with A made symmetric."""
    linked = (nearest | nearest.transpose(1, 2) | identity_mask(nearest)).float()
    scale = linked.sum(dim=-1).rsqrt()
    return scale[:, :, None] * linked * scale[:, None, :]


class GraphConvolution(nn.Module):
    """Eq. 13, with ReLU."""

    def __init__(self, in_units: int, units: int) -> None:
        super().__init__()
        self.linear = nn.Linear(in_units, units, bias=False)

    def forward(self, adjacency: Tensor, nodes: Tensor) -> Tensor:
        return torch.relu(adjacency @ self.linear(nodes))


class UnitLength(nn.Module):
    """Normalises points, so that Euclidean distance ranks neighbours as cosine distance would."""

    def forward(self, points: Tensor) -> Tensor:
        return nn.functional.normalize(points, dim=-1)


class Whitening(nn.Module):
    """Whitens points, so that their Euclidean distance is the inputs' Mahalanobis distance.

    A window has fewer flows than features, so its own covariance is singular. This keeps a
    running covariance of the training flows instead, which edges average like batch norm's.
    """

    covariance: Tensor
    _MOMENTUM = 0.05
    _RIDGE = 1e-2

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("covariance", torch.eye(width))
        self._matrix: Tensor | None = None

    def train(self, mode: bool = True) -> Self:
        """Fix the matrix in eval mode, so that an exported network needs no factorisation."""
        self._matrix = None if mode else self._inverse_root()
        return super().train(mode)

    def forward(self, points: Tensor) -> Tensor:
        if self.training:
            self.covariance.lerp_(points.flatten(0, 1).T.cov(), self._MOMENTUM)
        return points.double() @ (self._inverse_root() if self._matrix is None else self._matrix)

    def _inverse_root(self) -> Tensor:
        covariance = self.covariance.double()
        identity = torch.eye(len(covariance), dtype=torch.float64, device=covariance.device)
        ridge = self._RIDGE * covariance.diagonal().mean().clamp(min=1e-6)
        lower = torch.linalg.cholesky(covariance + ridge * identity)
        root: Tensor = torch.linalg.solve_triangular(lower.T, identity, upper=True)
        return root
