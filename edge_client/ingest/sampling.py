"""Samples a table for ``--max-rows``, keeping rare classes and, in captures, consecutive flows."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edge_client.ingest import store
from shared_models.flows.table import NO_STRETCH, UNLABELLED, FlowTable, Rows, class_lookup
from shared_models.util.errors import InputError

LONGEST_RUN = 1_000
_MAX_RESERVED_PER_CLASS = 1_000


def write_sample(table: FlowTable, max_rows: int, seed: int, folder: Path) -> FlowTable:
    """Store ``max_rows`` of the table's rows in ``folder``, in their original order."""
    lookup = class_lookup(table.labels) + 1
    lookup[UNLABELLED] = 0  # Unlabelled rows count as one more class, which is drawn first.
    classes = lookup[table.label]
    sizes = np.bincount(classes)
    present = int(np.count_nonzero(sizes))
    if max_rows < present:
        raise InputError(f"--max-rows {max_rows} cannot keep all {present} classes")
    # Half of the sample is shared equally among the classes, so the rare ones stay whole.
    share = max(max_rows // (2 * present), 1)
    reserved = np.minimum(sizes, min(share, _MAX_RESERVED_PER_CLASS))
    generator = np.random.default_rng(seed)
    if (table.stretch != NO_STRETCH).any():
        rows = _draw_runs(classes, reserved, max_rows, min(share, LONGEST_RUN), generator)
        stretch = _renumber_stretches(table.stretch[rows], rows)
    else:
        rows = _draw_rows(classes, reserved, max_rows, generator)
        stretch = np.full(len(rows), NO_STRETCH, np.int32)

    arrays = store.table_arrays(table)
    del arrays["stretch"]
    writer = store.ArrayWriter(folder)
    store.copy_rows(arrays, rows, writer)
    writer.append(stretch=stretch)
    note = f"A sample of {len(rows):,} of {len(table):,} flows, which favours rare classes."
    findings = replace(table.findings, notes=[*table.findings.notes, note])
    return replace(table, findings=findings, **writer.arrays())


def _draw_rows(
    classes: NDArray[np.int32], reserved: Rows, max_rows: int, generator: np.random.Generator
) -> Rows:
    """Draw each class's ``reserved`` rows, and share the rest in proportion to what is left."""
    spare = np.bincount(classes) - reserved
    quotas = reserved + np.diff(
        np.cumsum(spare) * (max_rows - reserved.sum()) // spare.sum(), prepend=0
    )
    chosen = [
        generator.choice(np.flatnonzero(classes == number), quota, replace=False)
        for number, quota in enumerate(quotas)
    ]
    return np.sort(np.concatenate(chosen))


def _draw_runs(
    classes: NDArray[np.int32],
    reserved: Rows,
    max_rows: int,
    length: int,
    generator: np.random.Generator,
) -> Rows:
    """Draw whole runs of ``length`` rows: first those that rare classes need, then any."""
    run_count = -(-len(classes) // length)
    taken = np.zeros(run_count, bool)
    present = np.flatnonzero(reserved)
    max_runs_per_class = max(max_rows // length // len(present), 1)
    for number in present[np.argsort(np.bincount(classes)[present], kind="stable")]:
        rows_in_run = np.bincount(np.flatnonzero(classes == number) // length, minlength=run_count)
        lacking = reserved[number] - rows_in_run[taken].sum()
        candidates = generator.permutation(np.flatnonzero((rows_in_run > 0) & ~taken))
        if lacking > 0:
            needed = int(np.searchsorted(np.cumsum(rows_in_run[candidates]), lacking)) + 1
            taken[candidates[: min(needed, max_runs_per_class)]] = True
    others = generator.permutation(np.flatnonzero(~taken))
    # One run more than fits, as the table's last run may be short.
    runs = np.concatenate([np.flatnonzero(taken), others])[: max_rows // length + 2]
    rows = (runs[:, None] * length + np.arange(length)).ravel()
    return np.sort(rows[rows < len(classes)][:max_rows])


def _renumber_stretches(stretch: NDArray[np.int32], rows: Rows) -> NDArray[np.int32]:
    """Start a new stretch wherever the sample leaves a gap."""
    breaks = (np.diff(rows) != 1) | (np.diff(stretch) != 0)
    numbers = np.concatenate([[0], np.cumsum(breaks)])
    return np.where(stretch == NO_STRETCH, NO_STRETCH, numbers).astype(np.int32)
