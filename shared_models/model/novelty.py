"""How unlike all benign training flows a flow is. It needs no attack label, and no network.

Each flow becomes random Fourier features (Rahimi and Recht, 2007). The score is their squared
Mahalanobis distance from the benign flows'. Mean and covariance are sums, so they federate.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shared_models.flows.encoder import Encoded
from shared_models.model.spec import ModelSpec
from shared_models.util.seeds import derive_rng

Arrays = Mapping[str, NDArray[Any]]

_RIDGE = 3e-4
_NARROW, _WIDE, _WIDE_FROM = 64, 128, 20
"""Frequencies, and the number of features from which it takes more. Cost is their square."""
_SPREAD_OF_MIN_MAX = 0.2
_ROWS_IN_CACHE = 1024
_FEWEST_ROWS = 10


def draw_basis(spec: ModelSpec) -> dict[str, NDArray[np.float32]]:
    """Frequencies for each number, and for each code of each category as if it were one-hot."""
    encoder = spec.encoder
    spread = _SPREAD_OF_MIN_MAX if spec.settings.encoding.scaling == "min-max" else 1
    varying = sum(feature.gain > 0 for feature in encoder.numeric)
    bandwidth = max(varying * spread**2 + len(encoder.categorical), 1) ** 0.5
    rng = derive_rng(spec.settings.seed, "novelty")
    frequencies = _WIDE if len(encoder.names) >= _WIDE_FROM else _NARROW
    sizes = {"numbers": len(encoder.numeric)}
    sizes |= {f"codes-{at}": len(f.keys) + 1 for at, f in enumerate(encoder.categorical)}
    return {
        name: rng.standard_normal((size, frequencies), np.float32) / np.float32(bandwidth)
        for name, size in sizes.items()
    }


def moments_shape(basis: Arrays) -> tuple[int, int]:
    width = 2 * basis["numbers"].shape[1] + 1
    return width, width


def moments(basis: Arrays, flows: Encoded) -> NDArray[np.float64]:
    """The sums of products of the features and a constant 1, which comes last."""
    total = np.zeros(moments_shape(basis))
    for features in _features(basis, flows):
        total += features.T @ features
    return total


def could_be_moments(summed: NDArray[np.floating], most_rows: int) -> bool:
    """A sine's and a cosine's squares add up to 1. The margin is for compression."""
    rows, trace = float(summed[-1, -1]), float(summed.trace(dtype=np.float64))
    return rows <= 1.05 * most_rows + 1 and trace <= 1.05 * (rows + 1) * (len(summed) + 1) / 2


def fit_whitening(summed: NDArray[np.floating]) -> NDArray[np.float32] | None:
    """From the summed `moments`; None if they are of too few flows."""
    if (rows := float(summed[-1, -1])) < _FEWEST_ROWS:
        return None
    means = summed.astype(np.float64) / rows
    centre = means[-1, :-1]
    values, vectors = np.linalg.eigh(means[:-1, :-1] - np.outer(centre, centre))
    matrix = vectors / np.sqrt((np.maximum(values, 0) + _RIDGE) * len(values))
    whitening: NDArray[np.float32] = np.vstack([matrix, -centre @ matrix]).astype(np.float32)
    return np.ascontiguousarray(whitening)


def novelty_scores(fitted: Arrays, flows: Encoded) -> NDArray[np.float32]:
    """``fitted`` is a basis with its `whitening`. Benign training flows average at most 1."""
    whitened = (features @ fitted["whitening"] for features in _features(fitted, flows))
    scores = [np.einsum("ij,ij->i", part, part) for part in whitened]
    return np.concatenate([np.empty(0, np.float32), *scores])


def _features(basis: Arrays, flows: Encoded) -> Iterator[NDArray[np.float32]]:
    for start in range(0, len(flows.numeric), _ROWS_IN_CACHE):
        numeric, codes = flows.take(slice(start, start + _ROWS_IN_CACHE))
        angles = numeric @ basis["numbers"]
        for at, column in enumerate(codes.T):
            angles += basis[f"codes-{at}"][column]
        yield np.hstack([np.cos(angles), np.sin(angles), np.ones((len(angles), 1), np.float32)])
