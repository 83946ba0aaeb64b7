"""Holding rows out, for testing or for validation. Each split returns a mask of those rows."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from shared_models.flows.selection import Selection
from shared_models.util.errors import InputError

Mask = NDArray[np.bool_]
SplitKind = Literal["time", "grouped", "random"]
_ENOUGH_TO_CHECK = 30


def hold_out(flows: Selection, kind: SplitKind, share: float, rng: np.random.Generator) -> Mask:
    """``time`` holds out the latest rows, and the others a share of each class.

    ``grouped`` keeps all copies of a row on one side.
    """
    if share == 0 or len(flows) == 0:
        return np.zeros(len(flows), np.bool_)
    if kind == "time":
        clock = clock_of(flows)
        return clock > np.quantile(clock, 1 - share, method="lower")
    classes = flows.class_numbers
    if kind == "random":
        return _stratified(np.arange(len(flows)), classes, share, rng)
    _, first, group = np.unique(
        flows.table.fingerprint[flows.rows], return_index=True, return_inverse=True
    )
    # Numbering groups by their first row makes the draw independent of the hash's values.
    return _stratified(first[group], classes, share, rng)


def hold_out_validation(
    flows: Selection, kind: SplitKind, share: float, rng: np.random.Generator
) -> Mask:
    """Like ``hold_out``, but a cut by time keeps every class on both sides, where it can.

    An attack that was marked just now lies beyond the cut, and would never be learned. So the time
    that such a class needs stays in training. A class with no row beyond it gives its own latest.
    """
    held = hold_out(flows, kind, share, rng)
    if kind != "time" or not held.any():
        return held
    clock, classes = clock_of(flows), flows.class_numbers
    late = np.flatnonzero(2 * np.bincount(classes, held) > np.bincount(classes))
    for code in late:
        own = clock[classes == code]
        held &= (clock < own.min()) | (clock > np.quantile(own, 1 - share, method="lower"))
    for code in np.setdiff1d(classes, classes[held]):
        members = classes == code
        if share * members.sum() >= 1:
            held[members] = hold_out(flows.where(members), kind, share, rng)
    return held


def rows_to_check(flows: Selection, validation: Mask) -> Mask:
    """The validation rows, and every row of a class that has too few of those to judge it by."""
    classes = flows.class_numbers
    is_scarce: Mask = (np.bincount(classes, validation) < _ENOUGH_TO_CHECK)[classes]
    return validation | is_scarce


def after_first_of_each_class(flows: Selection, held: Mask) -> Mask:
    clock, classes = clock_of(flows), flows.class_numbers
    late: Mask = clock > max(clock[classes == code].min() for code in np.unique(classes))
    return held & late


def validation_split(split: SplitKind | Literal["auto"], flows: Selection) -> SplitKind:
    if split != "auto":
        return split
    return "time" if flows.table.order == "capture" else "grouped"


def has_clock(flows: Selection) -> bool:
    return flows.table.time is not None or flows.table.order == "capture"


def clock_of(flows: Selection) -> NDArray[np.float64]:
    """A number for each flow that grows with time."""
    if not has_clock(flows):
        raise InputError(
            "these flows have no times and are not in capture order, so they cannot be cut by time"
        )
    if flows.table.time is None:
        return flows.rows.astype(np.float64)
    times = np.asarray(flows.table.time)[flows.rows]
    # A flow without a time takes that of the flow before it.
    known = np.isfinite(times)
    latest_known = np.maximum.accumulate(np.where(known, np.arange(len(times)), np.argmax(known)))
    return np.nan_to_num(times[latest_known])


def _stratified(
    leader: NDArray[np.int64], classes: NDArray[np.int32], share: float, rng: np.random.Generator
) -> Mask:
    """Hold out whole groups. ``leader`` is the position of the first row of each row's group."""
    sizes = np.bincount(leader, minlength=len(leader))
    members = [np.flatnonzero(classes == code) for code in np.unique(classes)]
    # One group of every class stays behind, so that each class is trained on.
    sizes[[leader[rng.choice(rows)] for rows in members]] = 0
    held = np.zeros(len(leader), np.bool_)
    for rows in members:
        wanted = round(share * len(rows))
        groups = rng.permutation(rows[(sizes[rows] > 0) & (sizes[rows] <= wanted)])
        while len(groups):
            fits = np.cumsum(sizes[groups]) <= wanted
            held[groups[fits]] = True
            wanted -= int(sizes[groups[fits]].sum())
            groups = groups[~fits & (sizes[groups] <= wanted)]
    return held[leader]
