"""What the training flows looked like: coarse counts of each feature, for each class.

The detector tells drift by them, and which features of an alert stand out.
"""

import numpy as np
from numpy.typing import NDArray

from shared_models.flows.encoder import Encoded
from shared_models.flows.table import Rows
from shared_models.model.spec import ModelSpec

CELLS = 16
COUNTS = "counts"
"""Their name among a profile's arrays. The others are those of the novelty score."""


def counts_shape(spec: ModelSpec) -> tuple[int, int, int]:
    """Classes by features, numbers first, by cells."""
    encoder = spec.encoder
    return len(spec.classes), len(encoder.numeric) + len(encoder.categorical), CELLS


def cells_of(spec: ModelSpec, flows: Encoded) -> Rows:
    """Half a standard deviation is a cell. Rare categories share the last one."""
    if spec.settings.encoding.scaling == "min-max":
        numbers = flows.numeric * (CELLS - 3) + 1.5
    else:
        numbers = flows.numeric * 2 + CELLS / 2 - 0.5
    cells: Rows = np.hstack([numbers.astype(np.int64), flows.codes]).clip(0, CELLS - 1)
    return cells


def count_cells(cells: Rows, classes: Rows, shape: tuple[int, int, int]) -> NDArray[np.int64]:
    places = (classes[:, None] * shape[1] + np.arange(shape[1])) * CELLS + cells
    return np.bincount(places.ravel(), minlength=int(np.prod(shape))).reshape(shape)
