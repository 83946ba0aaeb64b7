"""Refits the output layer to the pooled loss, from summed gradients: L-BFGS in few round trips.

Averaging leaves a network's features good, and its output layer biased by the edges' skew.

Each round trip tries several step lengths at once, with the step of zero among them. So it needs
no further trips for a line search, and every comparison is within the edges that answered that
trip, whoever drops out. The curvature of each class's own weights is the preconditioner.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from shared_models.config.settings import RefitSettings
from shared_models.federation.messages import Arrays, Reply

Matrix = NDArray[np.float64]
_STEPS = np.array([0, 0.25, 0.5, 1, 2])
_CURVATURE_TRIPS = (0, 3, 8)
_SAFE_LENGTH = 2
"""Of a step, once one has gone astray. Features are a few long, so logits move by some tens."""


def refit_layer(start: Matrix, ask: Callable[[Arrays], Reply], settings: RefitSettings) -> Matrix:
    """``ask`` gives the sums for candidate ``layers``. The penalty pulls towards ``start``."""
    layer, direction, reach = start, np.zeros_like(start), 1.0
    pairs: list[tuple[Matrix, Matrix]] = []
    longest, first_rows = np.inf, 0
    for trip in range(settings.round_trips):
        direction *= min(longest / max(float(np.linalg.norm(direction)), 1e-30), 1)
        steps = reach * _STEPS if trip else _STEPS[:1]
        layers = layer + steps[:, None, None] * direction
        wanted = np.array([trip in _CURVATURE_TRIPS])
        reply = ask({"layers": layers.astype(np.float32), "wants-curvature": wanted})
        first_rows = first_rows or reply.rows
        if reply.rows < first_rows / 4 and np.linalg.norm(direction) > 1.01 * _SAFE_LENGTH:
            # A layer that is sure of itself, and wrong, has next to no curvature. Its Newton step
            # is then so long that parents take the edges' losses for lies, and count none.
            longest, reach = _SAFE_LENGTH, 1
            continue
        if reply.rows == 0:
            break
        # The penalty counts for as much as the edges that answered, so the optimum stays put.
        if trip == 0:
            penalty = settings.penalty / reply.rows
        moved = layers - start
        losses = reply.arrays["loss"] / reply.rows + penalty / 2 * (moved**2).sum(axis=(1, 2))
        gradients = reply.arrays["gradient"].astype(np.float64) / reply.rows + penalty * moved
        if wanted:
            inverse = _inverse(reply.arrays["curvature"].astype(np.float64) / reply.rows, penalty)

        best = int(losses.argmin())
        if trip:
            probe = max(best, 1)  # even a step that is too long shows the curvature
            change = (layers[probe] - layer, gradients[probe] - gradients[0])
            if np.vdot(*change) > 0:
                pairs.append(change)
            reach = min(max(steps[best], steps[1] / 2), 1) if best < 2 else min(2 * reach, 1)
        layer = layers[best]
        direction = -_precondition(gradients[best], pairs, inverse)
    return layer


def _inverse(curvature: Matrix, penalty: float) -> Matrix:
    values, vectors = np.linalg.eigh(curvature)
    inverse: Matrix = (vectors / (np.maximum(values, 0) + penalty)[:, None, :]) @ vectors.mT
    return inverse


def _precondition(gradient: Matrix, pairs: list[tuple[Matrix, Matrix]], inverse: Matrix) -> Matrix:
    """L-BFGS's two loops (Nocedal and Wright, Algorithm 7.4)."""
    shares = []
    for step, change in reversed(pairs):
        shares.append(np.vdot(step, gradient) / np.vdot(step, change))
        gradient = gradient - shares[-1] * change
    result: Matrix = np.einsum("kij,kj->ki", inverse, gradient)
    for (step, change), share in zip(pairs, reversed(shares), strict=True):
        result = result + step * (share - np.vdot(change, result) / np.vdot(step, change))
    return result
