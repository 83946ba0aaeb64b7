"""Ranks flows for a full store. Groups take turns, so a flood displaces only its own group."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

from shared_models.flows.table import UNLABELLED, Rows

Keys = NDArray[np.uint64]
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MIN_GROUP_SIZE = 4
"""Rarer addresses and ports share one group, or a forged flood would get all the turns."""
_NEAR_SECONDS = 5
_LATEST_FLOWS = 101


@dataclass(frozen=True)
class FlowTraits:
    """What flows are ranked by, in the order of their log."""

    label: NDArray[np.int32]
    is_attack: NDArray[np.bool_]
    time: NDArray[np.float64]
    shape: Keys
    """A hash of the protocol and of the rough numbers of packets and bytes in each direction."""
    port: Keys
    device: Keys
    peer: Keys

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    def take(self, rows: Rows) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))


def rank_flows(flows: FlowTraits) -> Rows:
    """Order the rows, with those most worth keeping first.

    Benign flows, attacks and unlabelled flows take turns, and so do the classes within each of
    them.
    """
    label = _as_keys(flows.label)
    # Attacks need the flows around them, or their windows would differ from those of a live log.
    part = refine_keys(label, _as_keys(_is_near_attack(flows)))
    # A flood from many addresses has few shapes, and one with many shapes has few addresses.
    shape, port, device, peer, age = (
        flows.shape,
        flows.port,
        flows.device,
        flows.peer,
        _age_bucket(flows),
    )
    by_shape = _round_robin_ranks(part, [shape, port, device, peer], age)
    by_device = _round_robin_ranks(part, [device, shape, port, peer], age)
    in_class = rank_within(label, rank_within(part, np.minimum(by_shape, by_device)))
    is_unlabelled = flows.label == UNLABELLED
    turn = rank_within(_as_keys(flows.is_attack + 2 * is_unlabelled), in_class)
    return np.argsort(np.where(is_unlabelled, 2 * turn + 1, turn), kind="stable")


def rank_within(groups: Keys, ranks: Rows) -> Rows:
    """Each row's position in its group, ordered by ``ranks`` and then by row."""
    order = np.lexsort((ranks, groups))
    ordered, places = groups[order], np.arange(len(order))
    begins = np.ones(len(order), np.bool_)
    begins[1:] = ordered[1:] != ordered[:-1]
    turns = np.empty_like(places)
    turns[order] = places - np.maximum.accumulate(places * begins)
    return turns


def take_fitting(rows: Rows, sizes: Rows, room: float) -> Rows:
    """Take these rows in order, for as long as their sizes fit in the ``room``."""
    rows = rows[sizes[rows] <= room]
    return rows[np.cumsum(sizes[rows]) <= room]


def refine_keys(first: Keys, second: Keys) -> Keys:
    """Keys that divide the groups of ``first`` by ``second``, and differ from those of
    ``first``."""
    return (first ^ (first >> np.uint64(29))) * _MULTIPLIER + second + np.uint64(1)


def _round_robin_ranks(part: Keys, levels: Sequence[Keys], age: Keys) -> Rows:
    """Rank the rows so that groups take turns, where each level divides the groups of the last.

    The smallest groups give their earliest flows first. So a few unbroken stretches of each are
    kept, which windows and per-host counts need.
    """
    groups = [part]
    for keys in levels:
        finer = refine_keys(groups[-1], keys)
        _, group, sizes = np.unique(finer, return_inverse=True, return_counts=True)
        groups.append(np.where(sizes[group] < _MIN_GROUP_SIZE, groups[-1], finer))
    ranks = np.zeros(len(part), np.int64)
    for group_keys in reversed([*groups, refine_keys(groups[-1], age)]):
        ranks = rank_within(group_keys, ranks)
    return ranks


def _age_bucket(flows: FlowTraits) -> Keys:
    """Bucket flows by age in doubling steps, so that recent hours get as many turns as old
    months."""
    times = np.nan_to_num(flows.time)
    now = np.median(times[-_LATEST_FLOWS:]) if len(times) else 0
    return _as_keys(np.log2(1 + np.maximum(now - times, 0) / 600))


def _is_near_attack(flows: FlowTraits) -> NDArray[np.bool_]:
    attacks = np.sort(flows.time[flows.is_attack])
    before, after = (np.searchsorted(attacks, flows.time + s * _NEAR_SECONDS) for s in (-1, 1))
    return np.asarray(after > before)


def _as_keys(values: NDArray[np.generic]) -> Keys:
    return values.astype(np.int64).view(np.uint64)
