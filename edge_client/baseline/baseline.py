"""Novelty as the distance to the nearest benign flow of the same device, or else of the site."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from edge_client.baseline.activity import COUNT_NAMES, Keys, combined
from edge_client.baseline.distances import (
    MISMATCH,
    Places,
    cover,
    nearest_distances,
    squared_distances,
)
from edge_client.baseline.points import DEVICE
from edge_client.ingest.extraction.portable import PORTABLE
from shared_models.flows.encoder import distinct_rows
from shared_models.flows.table import Schema

_PORTABLE_SCALE = np.array([0.3, 1, 1, 1, 1, 1, 1, 0.5, 0.5, 5, 5], np.float32)
"""Fixed, so that a score means the same at every site and after every refit."""
_LARGEST = 1e12
_COUNT_STEPS = 8
"""For each factor of e. Rounding to them leaves the flows of a flood equal."""
_EXAMPLES_OF_A_BLOCK, _DEVICES_OF_A_BLOCK, _MOST_BLOCKS = 512, 8, 32
_SECONDS_OF_A_KNOWN_DEVICE, _UNSEEN = 20 * 3600, 0.01
_ALIKE = 0.5
_PLAIN_ARRAYS = ("scale", "centre", "devices", "habits", "usual_counts")


@dataclass(frozen=True)
class Baseline:
    """Block 0 holds examples of the whole site, for devices that it does not know yet. Only a row
    that `is_local` keeps its device there. The known devices are spread over the other blocks, so
    that a flow costs the same at any size of site."""

    schema: Schema
    scale: NDArray[np.float32]
    centre: NDArray[np.float32]
    devices: NDArray[np.uint32]
    habits: Keys
    """Each service of the site, and of each known device. Empty if the flows had no counts."""
    usual_counts: NDArray[np.float32]
    """Of each habit. A lower count is taken for this: a quiet hour or a restart is nothing new."""
    blocks: tuple[Places, ...] = ()

    @classmethod
    def fit(
        cls, points: pl.DataFrame, schema: Schema, only_for: pl.DataFrame | None = None
    ) -> Self:
        """To rows of a sample. ``only_for`` saves the work on blocks that those do not need."""
        values, counts = _log_values(points, schema), _log_counts(points)
        scale = _PORTABLE_SCALE if schema == PORTABLE else 1 / values.std(axis=0).clip(0.25, 1)
        devices = _known_devices(points)
        site_keys = _keys_of(points, devices[:0])
        has_counts = ~np.isnan(counts[:, 0])
        has_counts &= has_counts.mean() >= 0.5
        keys = np.concatenate([site_keys[has_counts], _keys_of(points, devices)[has_counts]])
        habits, habit, sizes = np.unique(combined(*keys.T), return_inverse=True, return_counts=True)
        sums = [
            np.bincount(habit, np.tile(column, 2), len(habits)) for column in counts[has_counts].T
        ]
        usual = (np.column_stack(sums) / sizes[:, None]).astype(np.float32)
        empty = cls(schema, scale, values.mean(axis=0), devices, habits, usual)

        places = empty.places(points)
        block_of = empty._blocks_of(places)
        site = replace(empty, devices=devices[:0]).places(points)
        site.keys[~points["is_local"].to_numpy(), DEVICE] = 0
        parts = [site]
        parts += [places.take(block_of == at) for at in range(1, empty._block_count)]
        most = np.full(len(parts), _EXAMPLES_OF_A_BLOCK * (1 if len(devices) else 2))
        if only_for is not None:
            most[
                np.bincount(empty._blocks_of(empty.places(only_for)), minlength=len(parts)) == 0
            ] = 0
        return replace(
            empty, blocks=tuple(p.take(cover(p, n)) for p, n in zip(parts, most, strict=True))
        )

    def places(self, points: pl.DataFrame) -> Places:
        """Flows that all lack counts are compared without them."""
        numbers = (_log_values(points, self.schema) - self.centre) * self.scale
        keys, counts = points["keys"].to_numpy().copy(), _log_counts(points)
        if len(self.habits) and not np.isnan(counts[:, 0]).all():
            habits = combined(*_keys_of(points, self.devices).T)
            at = np.searchsorted(self.habits, habits).clip(max=len(self.habits) - 1)
            counts = np.fmax(counts, self.usual_counts[at] * (self.habits[at] == habits)[:, None])
            numbers = np.hstack([numbers, np.rint(counts * _COUNT_STEPS) / _COUNT_STEPS])
        return Places(numbers, keys)

    def scores(self, points: pl.DataFrame) -> NDArray[np.float32]:
        places = self.places(points)
        # A flood or a scan is mostly copies of one flow.
        firsts, copies = distinct_rows(places.numbers, places.keys)
        places, scores = places.take(firsts), np.empty(len(firsts), np.float32)
        block_of = self._blocks_of(places)
        for at in np.flatnonzero(np.bincount(block_of)):
            rows = np.flatnonzero(block_of == at)
            scores[rows] = nearest_distances(places.take(rows), self.blocks[at])
        return scores[copies]

    @property
    def feature_names(self) -> list[str]:
        """In the order of `differences`."""
        numeric = self.schema.numeric or ("",)
        return [*numeric, *COUNT_NAMES, "destination_port", *self.schema.categorical]

    def differences(self, points: pl.DataFrame) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """For each flow and feature: how far it is from its device's nearest example, and the
        share of that device's examples that have a value like it."""
        places = self.places(points)
        width, keyed = places.numbers.shape[1], places.keys.shape[1] - 1
        gaps = np.zeros((len(points), len(self.feature_names)))
        shares, block_of = np.ones_like(gaps), self._blocks_of(places)
        devices = places.keys[:, DEVICE] * (block_of > 0)
        for device in np.unique(devices):
            rows = np.flatnonzero(devices == device)
            ours, block = places.take(rows), self.blocks[block_of[rows[0]]]
            is_own = block.keys[:, DEVICE] == device
            own = block.take(is_own) if is_own.any() else block
            nearest = own.take(squared_distances(ours, own).argmin(axis=1))
            gaps[rows, :width] = np.abs(ours.numbers - nearest.numbers[:, :width])
            gaps[rows, -keyed:] = MISMATCH * ((ours.keys != nearest.keys) & (ours.keys != 0))[:, 1:]
            for at, column in enumerate(np.sort(own.numbers[:, :width], axis=0).T):
                ends = np.searchsorted(column, ours.numbers[:, at, None] + [-_ALIKE, _ALIKE])
                shares[rows, at] = (ends[:, 1] - ends[:, 0]) / len(own)
            for at in range(-keyed, 0):
                shares[rows, at] = (ours.keys[:, at, None] == own.keys[:, at]).mean(axis=1)
        return gaps, shares

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: np.ascontiguousarray(getattr(self, name)) for name in _PLAIN_ARRAYS} | {
            "numbers": np.concatenate([block.numbers for block in self.blocks]),
            "keys": np.concatenate([block.keys for block in self.blocks]),
            "ends": np.cumsum([len(block) for block in self.blocks]),
        }

    @classmethod
    def of_arrays(cls, arrays: dict[str, NDArray[Any]], schema: Schema) -> Self:
        numbers, keys = (
            np.split(arrays[name], arrays["ends"][:-1]) for name in ("numbers", "keys")
        )
        blocks = tuple(map(Places, numbers, keys))
        return cls(schema, blocks=blocks, **{name: arrays[name] for name in _PLAIN_ARRAYS})

    @property
    def _block_count(self) -> int:
        return 1 + min(-(-len(self.devices) // _DEVICES_OF_A_BLOCK), _MOST_BLOCKS)

    def _blocks_of(self, places: Places) -> NDArray[np.intp]:
        device = places.keys[:, DEVICE]
        rank = np.searchsorted(self.devices, device)
        is_known = (np.append(self.devices, 0)[rank] == device) & (device != 0)
        return np.where(is_known, rank % max(self._block_count - 1, 1) + 1, 0)


def spans_of(
    devices: NDArray[np.uint32], times: NDArray[np.float64]
) -> tuple[NDArray[np.uint32], NDArray[np.intp], NDArray[np.float64]]:
    """Each device, its number of flows, and the seconds from its first to its last."""
    order = np.argsort(devices)
    found, begins, flows = np.unique(devices[order], return_index=True, return_counts=True)
    first, last = (end.reduceat(times[order], begins) for end in (np.fmin, np.fmax))
    return found, flows, last - first


def _known_devices(points: pl.DataFrame) -> NDArray[np.uint32]:
    """Those that have shown what they do: over most of a day, and with hardly a service that was
    seen only once, which tells how likely another is (Good, 1953)."""
    keys = points["keys"].to_numpy()
    found, _, spans = spans_of(keys[:, DEVICE], points["time"].to_numpy())
    device, weights = np.searchsorted(found, keys[:, DEVICE]), points["weight"].to_numpy()
    service = np.unique(combined(*keys.T), return_inverse=True)[1]
    flows = np.bincount(device, weights)
    once = np.bincount(device, np.bincount(service, weights)[service] == 1)
    is_known = (found != 0) & ~(spans < _SECONDS_OF_A_KNOWN_DEVICE) & (once + 1 <= _UNSEEN * flows)
    known: NDArray[np.uint32] = found[is_known]
    return known


def _keys_of(points: pl.DataFrame, known_devices: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """With 0 for a device that is not known."""
    keys: NDArray[np.uint32] = points["keys"].to_numpy().copy()
    at = np.searchsorted(known_devices, keys[:, DEVICE])
    keys[np.append(known_devices, 0)[at] != keys[:, DEVICE], DEVICE] = 0
    return keys


def _log_values(points: pl.DataFrame, schema: Schema) -> NDArray[np.float32]:
    values = points["values"].to_numpy().clip(-_LARGEST, _LARGEST)
    values[np.isnan(values)] = 0
    if schema == PORTABLE:
        values[:, 0] *= 1000  # as milliseconds, since most flows last under a second
    logs: NDArray[np.float32] = np.copysign(np.log(np.abs(values) + 1), values)
    return logs


def _log_counts(points: pl.DataFrame) -> NDArray[np.float32]:
    logs: NDArray[np.float32] = np.log(points["counts"].to_numpy() + 1)
    return logs
