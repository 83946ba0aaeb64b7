"""The novelty score: how unlike the benign training flows a flow is. It needs no attack labels.

Each flow becomes random Fourier features (Rahimi and Recht, 2007). The score is their squared
Mahalanobis distance from those of the benign flows. The mean and the covariance come from sums,
which edges can add up.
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
_FEW_FREQUENCIES, _MANY_FREQUENCIES = 64, 128
"""The cost grows with their square, so only flows with `_MANY_FEATURES` get the larger number."""
_MANY_FEATURES = 20
_MIN_MAX_DEVIATION = 0.2
_CHUNK_ROWS = 1024
"""Few enough for their features to stay in the CPU's cache."""
_MIN_ROWS = 10


def draw_basis(spec: ModelSpec) -> dict[str, NDArray[np.float32]]:
    """Draw frequencies for each numeric feature, and for each category as if it were one-hot."""
    encoder = spec.encoder
    spread = _MIN_MAX_DEVIATION if spec.settings.encoding.scaling == "min-max" else 1
    varying = sum(feature.gain > 0 for feature in encoder.numeric)
    bandwidth = max(varying * spread**2 + len(encoder.categorical), 1) ** 0.5
    rng = derive_rng(spec.settings.seed, "novelty")
    frequencies = _MANY_FREQUENCIES if len(encoder.names) >= _MANY_FEATURES else _FEW_FREQUENCIES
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
    for features in _fourier_features(basis, flows):
        total += features.T @ features
    return total


def could_be_moments(summed: NDArray[np.floating], most_rows: int) -> bool:
    """Whether at most ``most_rows`` flows could give these sums, with a margin for compression.

    The squares of a sine and a cosine add up to 1, so the number of rows fixes the trace.
    """
    rows, trace = float(summed[-1, -1]), float(summed.trace(dtype=np.float64))
    return rows <= 1.05 * most_rows + 1 and trace <= 1.05 * (rows + 1) * (len(summed) + 1) / 2


def fit_whitening(summed: NDArray[np.floating]) -> NDArray[np.float32] | None:
    """Fit the whitening matrix to the summed `moments`. Return None if they cover too few flows."""
    if (rows := float(summed[-1, -1])) < _MIN_ROWS:
        return None
    means = summed.astype(np.float64) / rows
    centre = means[-1, :-1]
    values, vectors = np.linalg.eigh(means[:-1, :-1] - np.outer(centre, centre))
    matrix = vectors / np.sqrt((np.maximum(values, 0) + _RIDGE) * len(values))
    whitening: NDArray[np.float32] = np.vstack([matrix, -centre @ matrix]).astype(np.float32)
    return np.ascontiguousarray(whitening)


def novelty_scores(fitted: Arrays, flows: Encoded) -> NDArray[np.float32]:
    """Score flows with a basis and its `whitening`. Benign training flows average at most 1."""
    whitened = (features @ fitted["whitening"] for features in _fourier_features(fitted, flows))
    scores = [np.einsum("ij,ij->i", part, part) for part in whitened]
    return np.concatenate([np.empty(0, np.float32), *scores])


def _fourier_features(basis: Arrays, flows: Encoded) -> Iterator[NDArray[np.float32]]:
    for start in range(0, len(flows.numeric), _CHUNK_ROWS):
        numeric, codes = flows.take(slice(start, start + _CHUNK_ROWS))
        angles = numeric @ basis["numbers"]
        for at, column in enumerate(codes.T):
            angles += basis[f"codes-{at}"][column]
        yield np.hstack([np.cos(angles), np.sin(angles), np.ones((len(angles), 1), np.float32)])
