"""Encodes windows in blocks of bounded size, so that memory does not grow with the data."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shared_models.flows.encoder import Encoded
from shared_models.flows.table import Rows


class Block(NamedTuple):
    """Each array is windows by flows. ``numeric`` and ``codes`` have a third axis of features."""

    numeric: NDArray[np.float32]
    codes: NDArray[np.int64]
    targets: NDArray[np.int64]

    def take(self, windows: Rows | NDArray[np.bool_]) -> "Block":
        return Block(self.numeric[windows], self.codes[windows], self.targets[windows])


def encode_windows(positions: Rows, encode: Callable[[Rows], Encoded]) -> Encoded:
    numeric, codes = encode(positions.ravel())
    return Encoded(
        numeric.reshape(*positions.shape, numeric.shape[1]),
        codes.reshape(*positions.shape, codes.shape[1]),
    )
