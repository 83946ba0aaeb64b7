"""SOAP (Vyas et al., 2024): Adam, in the eigenbasis of each matrix's gradient covariances.

It is written on NumPy arrays so that its state goes into a checkpoint as it is. The libraries that
have it build on `torch.optim.Optimizer`, which takes seconds to import.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shared_models.model.weights import Arrays

Floats = NDArray[np.floating[Any]]
_FIRST_BETA, _SECOND_BETA = 0.85, 0.97
_EPSILON = 1e-8
_LONGEST_SIDE = 1024
"""A longer side of a matrix is not rotated, since the cost is its length cubed."""
_SIDES = ("rows", "columns")


def soap_direction(gradient: Floats, state: Arrays, step: int) -> Floats:
    """The direction of ascent for one tensor, at ``step`` from 1. It updates ``state`` in place.

    A vector gets plain Adam. Rows and columns that have never had a gradient do not move.
    """
    shape, is_matrix = gradient.shape, gradient.ndim > 1
    gradient = gradient.reshape(shape[0], -1) if is_matrix else gradient.reshape(1, -1)
    first = state["first"] = _average(state.get("first"), gradient, _FIRST_BETA)
    has_gradient = first != 0
    if is_matrix:
        _update_bases(gradient, state, step)
    second = _average(state.get("second"), _rotate(gradient, state) ** 2, _SECOND_BETA)
    state["second"] = second
    scale = np.sqrt(second / (1 - _SECOND_BETA**step)) + _EPSILON
    direction = _rotate(_rotate(first, state) / scale, state, back=True) / (1 - _FIRST_BETA**step)
    moves = has_gradient.any(axis=1)[:, None] & has_gradient.any(axis=0)
    result: Floats = (direction * moves).reshape(shape)
    return result


def _average(earlier: Floats | None, value: Floats, beta: float) -> Floats:
    return (1 - beta) * value + (0 if earlier is None else beta * earlier)


def _update_bases(gradient: Floats, state: Arrays, step: int) -> None:
    is_due = step <= 3 or step % (5 if step <= 40 else 20) == 0
    for side, matrix in zip(_SIDES, (gradient, gradient.T), strict=True):
        if len(matrix) > _LONGEST_SIDE:
            continue
        covariance = state[side] = _average(state.get(side), matrix @ matrix.T, _SECOND_BETA)
        if not is_due:
            continue
        old, new = state.get(f"{side}-basis"), np.linalg.eigh(covariance)[1]
        state[f"{side}-basis"] = np.ascontiguousarray(new)
        if old is not None:  # each new axis takes the variance of the old axes that it overlaps
            overlap, second = (new.T @ old) ** 2, state["second"]
            state["second"] = overlap @ second if side == "rows" else second @ overlap.T


def _rotate(matrix: Floats, state: Arrays, *, back: bool = False) -> Floats:
    rows, columns = (state.get(f"{side}-basis") for side in _SIDES)
    if rows is not None:
        matrix = (rows if back else rows.T) @ matrix
    if columns is not None:
        matrix = matrix @ (columns.T if back else columns)
    return matrix
