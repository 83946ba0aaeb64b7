"""Which flows to keep when not all fit: groups take turns, so a flood costs only its own group."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

from shared_models.flows.table import UNLABELLED, Rows

Keys = NDArray[np.uint64]
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_FEWEST_IN_A_GROUP = 4
"""Rarer addresses and ports share one group, or a spoofed flood would have all the turns."""
_NEAR_SECONDS = 5
_LATEST_FLOWS = 101


@dataclass(frozen=True)
class Traits:
    """Of flows, in the order of their log."""

    label: NDArray[np.int32]
    is_attack: NDArray[np.bool_]
    time: NDArray[np.float64]
    shape: Keys
    """The protocol, and roughly the packets and bytes each way."""
    port: Keys
    device: Keys
    peer: Keys

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    def of(self, rows: Rows) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))


def best_first(flows: Traits) -> Rows:
    """Benign flows, attacks and unlabelled flows take turns, and within them each class."""
    label = _keys(flows.label)
    # Attacks need the flows around them, or their windows would be unlike those of a live log.
    part = combined(label, _keys(_is_near_an_attack(flows)))
    # A flood from many addresses is of few shapes, and one of many shapes is from few addresses.
    shape, port, device, peer, age = flows.shape, flows.port, flows.device, flows.peer, _age(flows)
    by_shape = _turns(part, [shape, port, device, peer], age)
    by_device = _turns(part, [device, shape, port, peer], age)
    in_class = turns_within(label, turns_within(part, np.minimum(by_shape, by_device)))
    is_unlabelled = flows.label == UNLABELLED
    turn = turns_within(_keys(flows.is_attack + 2 * is_unlabelled), in_class)
    return np.argsort(np.where(is_unlabelled, 2 * turn + 1, turn), kind="stable")


def turns_within(groups: Keys, ranks: Rows) -> Rows:
    """Each row's place in its group, by rank and then by row."""
    order = np.lexsort((ranks, groups))
    ordered, places = groups[order], np.arange(len(order))
    begins = np.ones(len(order), np.bool_)
    begins[1:] = ordered[1:] != ordered[:-1]
    turns = np.empty_like(places)
    turns[order] = places - np.maximum.accumulate(places * begins)
    return turns


def fitting(rows: Rows, sizes: Rows, room: float) -> Rows:
    """The first of these rows, as far as their sizes fit."""
    rows = rows[sizes[rows] <= room]
    return rows[np.cumsum(sizes[rows]) <= room]


def combined(first: Keys, second: Keys) -> Keys:
    return (first ^ (first >> np.uint64(29))) * _MIXER + second + np.uint64(1)


def _turns(part: Keys, levels: Sequence[Keys], age: Keys) -> Rows:
    """Each level divides the groups of the one before. The smallest give their earliest first.

    So what is kept of a group is a few unbroken stretches, as windows and host counts need.
    """
    groups = [part]
    for keys in levels:
        finer = combined(groups[-1], keys)
        _, group, sizes = np.unique(finer, return_inverse=True, return_counts=True)
        groups.append(np.where(sizes[group] < _FEWEST_IN_A_GROUP, groups[-1], finer))
    ranks = np.zeros(len(part), np.int64)
    for group_keys in reversed([*groups, combined(groups[-1], age)]):
        ranks = turns_within(group_keys, ranks)
    return ranks


def _age(flows: Traits) -> Keys:
    """In steps that double, so that the last hour has as many turns as the first half-year."""
    times = np.nan_to_num(flows.time)
    now = np.median(times[-_LATEST_FLOWS:]) if len(times) else 0
    return _keys(np.log2(1 + np.maximum(now - times, 0) / 600))


def _is_near_an_attack(flows: Traits) -> NDArray[np.bool_]:
    attacks = np.sort(flows.time[flows.is_attack])
    before, after = (np.searchsorted(attacks, flows.time + s * _NEAR_SECONDS) for s in (-1, 1))
    return np.asarray(after > before)


def _keys(values: NDArray[np.generic]) -> Keys:
    return values.astype(np.int64).view(np.uint64)
