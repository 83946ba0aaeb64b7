"""Runs a model over windows of flows, so that every flow is scored exactly once."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from shared_models.flows.encoder import Encoded
from shared_models.flows.selection import Selection
from shared_models.flows.table import Rows
from shared_models.flows.windows import Windows, cut_windows
from shared_models.model.spec import ModelSpec
from shared_models.util.cancellation import raise_if_cancelled

WindowFunction = Callable[[Encoded, Rows], NDArray[np.float32]]
"""Takes flows, and for each window the positions of its flows among them.

Returns an array of windows by flows by values, which are usually logits.
"""
_BATCH_FLOWS = 1024


def map_windows(
    function: WindowFunction, encode: Callable[[Rows], Encoded], windows: Windows
) -> NDArray[np.float32]:
    """Passes each distinct flow once: windows overlap, and a flood is mostly copies of one flow."""
    each_once, positions = np.unique(windows.positions(), return_inverse=True)
    distinct, copies = encode(each_once).distinct()
    return function(distinct, copies[positions])


def map_flows(
    function: WindowFunction,
    width: int,
    spec: ModelSpec,
    flows: Selection,
    wanted: NDArray[np.bool_] | None = None,
) -> NDArray[np.float32]:
    """The function's ``width`` values for each ``wanted`` flow, by default for all."""
    wanted = np.ones(len(flows), np.bool_) if wanted is None else wanted
    row_in_result = np.cumsum(wanted) - 1
    result = np.empty((np.count_nonzero(wanted), width), np.float32)
    encode = spec.encoder.bind(flows)
    for group in cut_windows(flows, spec.settings.window):
        needed = np.flatnonzero((wanted[group.positions()] & group.scored()).any(axis=1))
        for windows in group.take(needed).in_parts(_BATCH_FLOWS):
            raise_if_cancelled()
            positions = windows.positions()
            kept = windows.scored() & wanted[positions]
            result[row_in_result[positions[kept]]] = map_windows(function, encode, windows)[kept]
    return result
