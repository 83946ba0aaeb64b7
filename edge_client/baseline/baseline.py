"""Novelty as the distance to the nearest benign flow of the same device, or else of the site."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from edge_client.baseline.activity import COUNT_NAMES, Keys, combine_keys
from edge_client.baseline.distances import (
    MISMATCH,
    Embedding,
    choose_examples,
    nearest_distances,
    squared_distances,
)
from edge_client.baseline.points import DEVICE
from edge_client.ingest.extraction.portable import PORTABLE
from shared_models.flows.encoder import distinct_rows
from shared_models.flows.table import Schema
from shared_models.util.durations import HOUR

_PORTABLE_SCALE = np.array([0.3, 1, 1, 1, 1, 1, 1, 0.5, 0.5, 5, 5], np.float32)
"""The scale is fixed, so that a score means the same at every site and after every refit."""
_MAX_VALUE = 1e12
_COUNT_STEPS = 8
"""Counts are rounded to this many steps per factor of e, so a flood's flows stay equal."""
_EXAMPLES_PER_BLOCK, _DEVICES_PER_BLOCK, _MAX_BLOCKS = 512, 8, 32
_KNOWN_DEVICE_SECONDS, _MAX_UNSEEN_SHARE = 20 * HOUR, 0.01
_SIMILAR_WITHIN = 0.5
_STORED_NAMES = {
    "scale": "scale",
    "centre": "centre",
    "devices": "devices",
    "patterns": "habits",
    "usual_counts": "usual_counts",
}
"""The name in a baseline's file of each field that is stored as it is."""


@dataclass(frozen=True)
class Baseline:
    """Example benign flows, in blocks, and the scaling under which flows are compared with them.

    Block 0 holds examples of the whole site, for devices that are not known yet. In it, only a row
    marked `is_local` keeps its device. The known devices are spread over the other blocks, so that
    scoring a flow costs the same at a site of any size.
    """

    schema: Schema
    scale: NDArray[np.float32]
    centre: NDArray[np.float32]
    devices: NDArray[np.uint32]
    patterns: Keys
    """The hash of each pattern of the site and of its known devices. It is empty without counts."""
    usual_counts: NDArray[np.float32]
    """Each pattern's mean counts. Lower ones are raised to these, so that a quiet hour or a
    restart is not novel."""
    blocks: tuple[Embedding, ...] = ()

    @classmethod
    def fit(
        cls, points: pl.DataFrame, schema: Schema, only_for: pl.DataFrame | None = None
    ) -> Self:
        """Fit to the rows of a sample. Blocks that ``only_for`` does not need are left empty."""
        values = _log_values(points, schema)
        scale = _PORTABLE_SCALE if schema == PORTABLE else 1 / values.std(axis=0).clip(0.25, 1)
        devices = _known_devices(points)
        empty = cls(schema, scale, values.mean(axis=0), devices, *_usual_counts(points, devices))
        return replace(empty, blocks=empty._choose_blocks(points, only_for))

    def _choose_blocks(
        self, points: pl.DataFrame, only_for: pl.DataFrame | None
    ) -> tuple[Embedding, ...]:
        embedded = self.embed(points)
        block_of = self._block_numbers(embedded)
        site = replace(self, devices=self.devices[:0]).embed(points)
        site.keys[~points["is_local"].to_numpy(), DEVICE] = 0
        parts = [site, *(embedded.take(block_of == at) for at in range(1, self._block_count))]
        limits = np.full(len(parts), _EXAMPLES_PER_BLOCK * (1 if len(self.devices) else 2))
        if only_for is not None:
            needed = self._block_numbers(self.embed(only_for))
            limits[np.bincount(needed, minlength=len(parts)) == 0] = 0
        return tuple(p.take(choose_examples(p, n)) for p, n in zip(parts, limits, strict=True))

    def embed(self, points: pl.DataFrame) -> Embedding:
        """Scale these points for comparison. If none of them has counts, counts are left out."""
        numbers = (_log_values(points, self.schema) - self.centre) * self.scale
        keys, counts = points["keys"].to_numpy().copy(), _log_counts(points)
        if len(self.patterns) and not np.isnan(counts[:, 0]).all():
            patterns = combine_keys(*_keys_of(points, self.devices).T)
            at = np.searchsorted(self.patterns, patterns).clip(max=len(self.patterns) - 1)
            counts = np.fmax(
                counts, self.usual_counts[at] * (self.patterns[at] == patterns)[:, None]
            )
            numbers = np.hstack([numbers, np.rint(counts * _COUNT_STEPS) / _COUNT_STEPS])
        return Embedding(numbers, keys)

    def scores(self, points: pl.DataFrame) -> NDArray[np.float32]:
        embedded = self.embed(points)
        # A flood or a scan is mostly copies of one flow.
        firsts, copies = distinct_rows(embedded.numbers, embedded.keys)
        embedded, scores = embedded.take(firsts), np.empty(len(firsts), np.float32)
        block_of = self._block_numbers(embedded)
        for at in np.flatnonzero(np.bincount(block_of)):
            rows = np.flatnonzero(block_of == at)
            scores[rows] = nearest_distances(embedded.take(rows), self.blocks[at])
        return scores[copies]

    @property
    def feature_names(self) -> list[str]:
        """The names of the columns that `differences` returns."""
        numeric = self.schema.numeric or ("",)
        return [*numeric, *COUNT_NAMES, "destination_port", *self.schema.categorical]

    def differences(self, points: pl.DataFrame) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Explain the scores, with two matrices of flows by features.

        The first holds the distance from the nearest example of the flow's device. The second holds
        the share of that device's examples that have a similar value.
        """
        embedded = self.embed(points)
        width, keyed = embedded.numbers.shape[1], embedded.keys.shape[1] - 1
        gaps = np.zeros((len(points), len(self.feature_names)))
        shares, block_of = np.ones_like(gaps), self._block_numbers(embedded)
        devices = embedded.keys[:, DEVICE] * (block_of > 0)
        for device in np.unique(devices):
            rows = np.flatnonzero(devices == device)
            flows, block = embedded.take(rows), self.blocks[block_of[rows[0]]]
            is_own = block.keys[:, DEVICE] == device
            own = block.take(is_own) if is_own.any() else block
            nearest = own.take(squared_distances(flows, own).argmin(axis=1))
            gaps[rows, :width] = np.abs(flows.numbers - nearest.numbers[:, :width])
            gaps[rows, -keyed:] = (
                MISMATCH * ((flows.keys != nearest.keys) & (flows.keys != 0))[:, 1:]
            )
            for at, column in enumerate(np.sort(own.numbers[:, :width], axis=0).T):
                ends = np.searchsorted(
                    column, flows.numbers[:, at, None] + [-_SIMILAR_WITHIN, _SIMILAR_WITHIN]
                )
                shares[rows, at] = (ends[:, 1] - ends[:, 0]) / len(own)
            for at in range(-keyed, 0):
                shares[rows, at] = (flows.keys[:, at, None] == own.keys[:, at]).mean(axis=1)
        return gaps, shares

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {
            **{
                name: np.ascontiguousarray(getattr(self, field))
                for field, name in _STORED_NAMES.items()
            },
            "numbers": np.concatenate([block.numbers for block in self.blocks]),
            "keys": np.concatenate([block.keys for block in self.blocks]),
            "ends": np.cumsum([len(block) for block in self.blocks]),
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray[Any]], schema: Schema) -> Self:
        numbers, keys = (
            np.split(arrays[name], arrays["ends"][:-1]) for name in ("numbers", "keys")
        )
        blocks = tuple(map(Embedding, numbers, keys))
        fields = {field: arrays[name] for field, name in _STORED_NAMES.items()}
        return cls(schema, blocks=blocks, **fields)

    @property
    def _block_count(self) -> int:
        return 1 + min(-(-len(self.devices) // _DEVICES_PER_BLOCK), _MAX_BLOCKS)

    def _block_numbers(self, embedded: Embedding) -> NDArray[np.intp]:
        device = embedded.keys[:, DEVICE]
        rank = np.searchsorted(self.devices, device)
        is_known = (np.append(self.devices, 0)[rank] == device) & (device != 0)
        return np.where(is_known, rank % max(self._block_count - 1, 1) + 1, 0)


def device_spans(
    devices: NDArray[np.uint32], times: NDArray[np.float64]
) -> tuple[NDArray[np.uint32], NDArray[np.intp], NDArray[np.float64]]:
    """The distinct devices, their numbers of flows, and the seconds that their flows span."""
    order = np.argsort(devices)
    found, begins, flows = np.unique(devices[order], return_index=True, return_counts=True)
    first, last = (end.reduceat(times[order], begins) for end in (np.fmin, np.fmax))
    return found, flows, last - first


def _known_devices(points: pl.DataFrame) -> NDArray[np.uint32]:
    """The devices that have been observed well enough to get examples of their own.

    A device needs flows over most of a day, and hardly any pattern that occurred only once. The
    share of those estimates the chance of an unseen pattern (Good, 1953).
    """
    keys = points["keys"].to_numpy()
    found, _, spans = device_spans(keys[:, DEVICE], points["time"].to_numpy())
    device, weights = np.searchsorted(found, keys[:, DEVICE]), points["weight"].to_numpy()
    pattern = np.unique(combine_keys(*keys.T), return_inverse=True)[1]
    flows = np.bincount(device, weights)
    once = np.bincount(device, np.bincount(pattern, weights)[pattern] == 1)
    is_known = (
        (found != 0) & ~(spans < _KNOWN_DEVICE_SECONDS) & (once + 1 <= _MAX_UNSEEN_SHARE * flows)
    )
    known: NDArray[np.uint32] = found[is_known]
    return known


def _usual_counts(
    points: pl.DataFrame, devices: NDArray[np.uint32]
) -> tuple[Keys, NDArray[np.float32]]:
    """The patterns of the whole site and of its known devices, and the mean log counts of each."""
    counts = _log_counts(points)
    has_counts = ~np.isnan(counts[:, 0])
    has_counts &= has_counts.mean() >= 0.5
    keys = np.concatenate([_keys_of(points, known)[has_counts] for known in (devices[:0], devices)])
    patterns, pattern, sizes = np.unique(
        combine_keys(*keys.T), return_inverse=True, return_counts=True
    )
    sums = [np.bincount(pattern, np.tile(c, 2), len(patterns)) for c in counts[has_counts].T]
    return patterns, (np.column_stack(sums) / sizes[:, None]).astype(np.float32)


def _keys_of(points: pl.DataFrame, known_devices: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """The points' keys, with 0 in place of a device that is not known."""
    keys: NDArray[np.uint32] = points["keys"].to_numpy().copy()
    at = np.searchsorted(known_devices, keys[:, DEVICE])
    keys[np.append(known_devices, 0)[at] != keys[:, DEVICE], DEVICE] = 0
    return keys


def _log_values(points: pl.DataFrame, schema: Schema) -> NDArray[np.float32]:
    values = points["values"].to_numpy().clip(-_MAX_VALUE, _MAX_VALUE)
    values[np.isnan(values)] = 0
    if schema == PORTABLE:
        values[:, 0] *= 1000  # as milliseconds, since most flows last under a second
    logs: NDArray[np.float32] = np.copysign(np.log(np.abs(values) + 1), values)
    return logs


def _log_counts(points: pl.DataFrame) -> NDArray[np.float32]:
    logs: NDArray[np.float32] = np.log(points["counts"].to_numpy() + 1)
    return logs
