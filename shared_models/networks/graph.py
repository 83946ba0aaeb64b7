"""OGG's nearest-neighbour graph over a window, and its graph convolution (Eqs. 9-13)."""

import torch
from torch import Tensor, nn

# Copies of a flow can differ in their last bits after a matrix product. They must still tie.
_TIE_RELATIVE = 1e-5
_TIE_ABSOLUTE = 1e-9


def nearest_neighbours(points: Tensor, neighbours: int) -> Tensor:
    """Eqs. 9-12: which flows are among each flow's k nearest in its window, ties included."""
    flows = points.shape[1]
    points = points.double()
    norms = points.square().sum(dim=-1)
    squared = norms[:, :, None] + norms[:, None, :] - 2 * points @ points.transpose(1, 2)
    itself = torch.eye(flows, dtype=torch.bool, device=points.device)
    squared = squared.clamp(min=0).masked_fill(itself, torch.inf)
    furthest = squared.topk(min(neighbours, flows), largest=False).values[..., -1:]
    return (squared <= furthest * (1 + _TIE_RELATIVE) + _TIE_ABSOLUTE) & ~itself


def normalised_adjacency(nearest: Tensor) -> Tensor:
    """Eq. 13's D^-1/2 (A + I) D^-1/2, with A made symmetric."""
    itself = torch.eye(nearest.shape[1], dtype=torch.bool, device=nearest.device)
    linked = (nearest | nearest.transpose(1, 2) | itself).float()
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
    """Euclidean distance after this ranks neighbours as cosine distance does before."""

    def forward(self, points: Tensor) -> Tensor:
        return nn.functional.normalize(points, dim=-1)


class Whitening(nn.Module):
    """Euclidean distance after this is Mahalanobis distance before.

    A window has fewer flows than features, so its own covariance is singular. This keeps a
    running covariance of the training flows instead, which edges average like batch norm's.
    """

    covariance: Tensor
    _MOMENTUM = 0.05
    _RIDGE = 1e-2

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("covariance", torch.eye(width))

    def forward(self, points: Tensor) -> Tensor:
        if self.training:
            self.covariance.lerp_(points.flatten(0, 1).T.cov(), self._MOMENTUM)
        covariance = self.covariance.double()
        identity = torch.eye(len(covariance), device=points.device)
        ridge = self._RIDGE * covariance.diagonal().mean().clamp(min=1e-6)
        lower = torch.linalg.cholesky(covariance + ridge * identity)
        whitened: Tensor = torch.linalg.solve_triangular(
            lower.T, points.double(), upper=True, left=False
        )
        return whitened
