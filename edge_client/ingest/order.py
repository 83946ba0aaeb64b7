"""Is a file in capture order, shuffled, or sorted into blocks by label?

In label blocks a window of neighbours gives the label away, so doubt never counts as capture
order. The evidence is the clock, and how often the label changes against how often a shuffle
would change it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shared_models.flows.table import NO_STRETCH, UNLABELLED, Label, Order, class_lookup

_TIMES_SAMPLED = 20_000
_SHUFFLED_FROM = 0.6
"""Share of a shuffle's label changes from which a file counts as mixed."""
_BLOCKS_BELOW = 0.001
_BLOCKS_BELOW_WITHOUT_CLOCK = 0.01
_CHANGES_NEEDED_WITHOUT_CLOCK = 100
_ROWS_IN_ORDER_NEEDED = 0.9


@dataclass(frozen=True)
class FileOrder:
    order: Order
    in_time_order: bool
    """Whether windows may run along the file."""
    rows: int
    labelled: int
    attacks: int


def attack_flags(labels: Sequence[Label]) -> NDArray[np.bool_]:
    return np.array([not label.benign for label in labels], bool)


def classify_file(
    label: NDArray[np.int32],
    labels: Sequence[Label],
    time: NDArray[np.float64],
    *,
    ships_in_order: bool,
) -> FileOrder:
    """``ships_in_order``: the data set is published in capture order, clock or no clock."""
    known = label[label != UNLABELLED]
    classes, attacks = class_lookup(labels)[known], attack_flags(labels)[known]
    has_clock = has_usable_clock(time)
    forward = has_clock and trends_forward(time)
    order: Order
    if not len(known):
        order = "capture" if forward else "shuffled"
    elif classes.min() == classes.max():
        order = "label-blocks"
    else:
        # Attacks may be mixed among themselves and still lie apart from all benign flows.
        mixing, changes = min(
            _mixing(values) for values in (classes, attacks) if values.min() != values.max()
        )
        vouched_for = (
            ships_in_order
            and not has_clock
            and changes >= _CHANGES_NEEDED_WITHOUT_CLOCK
            and _BLOCKS_BELOW_WITHOUT_CLOCK <= mixing < _SHUFFLED_FROM
        )
        forward = vouched_for or (forward and mixing >= _BLOCKS_BELOW)
        order = "capture" if forward else "shuffled" if mixing >= _SHUFFLED_FROM else "label-blocks"
    return FileOrder(order, forward, len(label), len(known), int(np.count_nonzero(attacks)))


def classify_table(files: Sequence[FileOrder]) -> Order:
    rows = sum(file.rows for file in files)
    captures = [file for file in files if file.order == "capture"]
    in_order = sum(file.rows for file in files if file.in_time_order)
    interleaved = any(file.labelled for file in captures) or not any(f.labelled for f in files)
    attacks_apart = sum(file.attacks for file in files if file.order != "capture")
    if (
        in_order >= _ROWS_IN_ORDER_NEEDED * rows
        and interleaved
        and attacks_apart <= sum(file.attacks for file in captures)
    ):
        return "capture"
    in_blocks = sum(file.rows for file in files if file.order == "label-blocks")
    shuffled = sum(file.rows for file in files if file.order == "shuffled")
    return "label-blocks" if in_blocks >= shuffled else "shuffled"


def assign_stretches(files: Sequence[FileOrder], labels: Sequence[Label]) -> list[int]:
    """Each file's stretch. A table of one class has no label for a window to give away."""
    safe = classify_table(files) == "capture" or len({label.class_name for label in labels}) == 1
    return [at if safe and file.in_time_order else NO_STRETCH for at, file in enumerate(files)]


def has_usable_clock(time: NDArray[np.float64]) -> bool:
    return 2 * int(np.count_nonzero(np.isnan(time))) < len(time)


def _mixing(values: NDArray[np.int32] | NDArray[np.bool_]) -> tuple[float, int]:
    """Label changes as a share of a shuffle's, and their number. A block or two a class is 0."""
    sizes = np.bincount(values)
    changes = int(np.count_nonzero(values[1:] != values[:-1]))
    expected = len(values) * (1 - float(np.square(sizes / len(values)).sum()))
    kinds = int(np.count_nonzero(sizes))
    few = changes < kinds or (changes <= 2 * kinds and changes < _SHUFFLED_FROM * expected)
    return (0.0 if few else changes / expected), changes


def trends_forward(time: NDArray[np.float64]) -> bool:
    """Sensors log a flow when it ends, so start times only trend forward."""
    time = time[:: max(len(time) // _TIMES_SAMPLED, 1)]
    time = time[~np.isnan(time)]
    steps = np.diff(time)
    if not (steps < 0).any():
        return len(time) == 1 or bool(steps.any())
    _, tie, sizes = np.unique(time, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(sizes) - sizes / 2)[tie]
    trend = float(np.corrcoef(ranks, np.arange(len(time)))[0, 1])
    forward_share = np.count_nonzero(steps > 0) / np.count_nonzero(steps)
    # By chance alone, the correlation has a spread of one over the root of the count.
    beyond_chance = trend > 3 / np.sqrt(len(time))
    return bool(beyond_chance and (trend >= 0.9 or (trend >= 0.5 and forward_share >= 0.7)))
