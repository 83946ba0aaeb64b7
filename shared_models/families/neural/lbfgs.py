"""L-BFGS for the output layer, in few round trips.

Each round trip tries several step lengths at once, with a step of zero among them. So a line search
needs no further trips, and every comparison is among the edges that answered that trip, whoever
drops out. The curvature of each class's own weights is the preconditioner.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shared_models.config.settings import RefitSettings

Matrix = NDArray[np.float64]
_STEPS = np.array([0, 0.25, 0.5, 1, 2])
_CURVATURE_TRIPS = (0, 3, 8)
_SAFE_LENGTH = 2
"""The longest step once one has overshot. Features have a norm of a few, so logits move by tens."""


class LayerSums(NamedTuple):
    """Sums over ``rows`` rows, for each candidate layer. The curvature is that of the first."""

    rows: int
    losses: Matrix
    gradients: NDArray[np.float32]
    curvature: NDArray[np.float32] | None


def minimise(
    start: Matrix, sums_at: Callable[[Matrix, bool], LayerSums], settings: RefitSettings
) -> Matrix:
    """``sums_at`` takes the candidates, and whether to add the curvature.

    The penalty pulls the layer towards ``start``.
    """
    layer, direction, step_scale = start, np.zeros_like(start), 1.0
    pairs: list[tuple[Matrix, Matrix]] = []
    longest, first_rows = np.inf, 0
    for trip in range(settings.round_trips):
        direction *= min(longest / max(float(np.linalg.norm(direction)), 1e-30), 1)
        steps = step_scale * _STEPS if trip else _STEPS[:1]
        layers = layer + steps[:, None, None] * direction
        sums = sums_at(layers, trip in _CURVATURE_TRIPS)
        first_rows = first_rows or sums.rows
        if sums.rows < first_rows / 4 and np.linalg.norm(direction) > 1.01 * _SAFE_LENGTH:
            # A layer that is confidently wrong has next to no curvature. Its Newton step is then so
            # long that parents take the edges' losses for an attack, and count few of their rows.
            longest, step_scale = _SAFE_LENGTH, 1
            continue
        if sums.rows == 0:
            break
        # Fixed on the first trip, so that the optimum does not move when edges drop out.
        if trip == 0:
            penalty = settings.penalty / sums.rows
        moved = layers - start
        losses = sums.losses / sums.rows + penalty / 2 * (moved**2).sum(axis=(1, 2))
        gradients = sums.gradients.astype(np.float64) / sums.rows + penalty * moved
        if sums.curvature is not None:
            inverse = _invert(sums.curvature.astype(np.float64) / sums.rows, penalty)

        best = int(losses.argmin())
        if trip:
            probe = max(best, 1)  # even a step that is too long shows the curvature
            change = (layers[probe] - layer, gradients[probe] - gradients[0])
            if np.vdot(*change) > 0:
                pairs.append(change)
            step_scale = min(max(steps[best], steps[1] / 2) if best < 2 else 2 * step_scale, 1)
        layer = layers[best]
        direction = -_precondition(gradients[best], pairs, inverse)
    return layer


def _invert(curvature: Matrix, penalty: float) -> Matrix:
    values, vectors = np.linalg.eigh(curvature)
    inverse: Matrix = (vectors / (np.maximum(values, 0) + penalty)[:, None, :]) @ vectors.mT
    return inverse


def _precondition(gradient: Matrix, pairs: list[tuple[Matrix, Matrix]], inverse: Matrix) -> Matrix:
    """L-BFGS's two loops (Nocedal and Wright, Algorithm 7.4)."""
    alphas = []
    for step, change in reversed(pairs):
        alphas.append(np.vdot(step, gradient) / np.vdot(step, change))
        gradient = gradient - alphas[-1] * change
    result: Matrix = np.einsum("kij,kj->ki", inverse, gradient)
    for (step, change), alpha in zip(pairs, reversed(alphas), strict=True):
        result = result + step * (alpha - np.vdot(change, result) / np.vdot(step, change))
    return result
