"""The profile of the training flows: a coarse histogram of each feature, for each class.

The detector uses it to detect drift, and to find the unusual features of an alert.
"""

import numpy as np
from numpy.typing import NDArray

from shared_models.flows.encoder import Encoded
from shared_models.flows.table import Rows
from shared_models.model.spec import ModelSpec

CELLS = 16
"""The number of bins in each histogram."""
COUNTS = "counts"
"""The name of the histograms among a profile's arrays. The others are the novelty score's."""


def counts_shape(spec: ModelSpec) -> tuple[int, int, int]:
    """Classes by features by cells. The numeric features come first."""
    encoder = spec.encoder
    return len(spec.classes), len(encoder.numeric) + len(encoder.categorical), CELLS


def cells_of(spec: ModelSpec, flows: Encoded) -> Rows:
    """The cell of each feature of each flow.

    A cell of a standardised number is half a standard deviation wide. Rare categories share the
    last cell.
    """
    if spec.settings.encoding.scaling == "min-max":
        numbers = flows.numeric * (CELLS - 3) + 1.5
    else:
        numbers = flows.numeric * 2 + CELLS / 2 - 0.5
    cells: Rows = np.hstack([numbers.astype(np.int64), flows.codes]).clip(0, CELLS - 1)
    return cells


def count_cells(cells: Rows, classes: Rows, shape: tuple[int, int, int]) -> NDArray[np.int64]:
    places = (classes[:, None] * shape[1] + np.arange(shape[1])) * CELLS + cells
    return np.bincount(places.ravel(), minlength=int(np.prod(shape))).reshape(shape)
