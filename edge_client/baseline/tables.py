"""Samples and scores flows that have been read into a table, as opposed to a followed log."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from edge_client.baseline.baseline import Baseline
from edge_client.baseline.fitting import MIN_FLOWS
from edge_client.baseline.points import table_points
from edge_client.baseline.sample import Sampler
from edge_client.ingest.extraction.portable import PORTABLE
from edge_client.ingest.reading import read_flows
from shared_models.config.read_options import ReadOptions
from shared_models.flows.selection import Selection
from shared_models.flows.splits import Mask
from shared_models.flows.table import FlowTable, Schema


def benign_flags(flows: Selection) -> Mask:
    benign: Mask = np.array([*(label.benign for label in flows.table.labels), False])[flows.label]
    return benign


def benign_sample(
    flows: Selection, usable: Mask, origins: Sequence[str] = ()
) -> pl.DataFrame | None:
    """Sample the ``usable`` flows that are benign, or return None if they are too few.

    All the flows count towards their source's activity. ``origins`` has an entry for each file.
    """
    table, sampler = flows.table, Sampler(flows.table.schema)
    wanted = np.zeros(len(table), np.bool_)
    wanted[flows.rows] = usable & benign_flags(flows)
    if wanted.sum() < MIN_FLOWS:
        return None
    for rows, points in table_points(table, flows.rows):
        origin = origins[table.file[rows[0]]] if origins else "data"
        sampler.add(points.filter(wanted[rows]).with_columns(origin=pl.lit(origin)))
    return sampler.sample()


def novelty_of(
    baseline: Baseline, flows: Selection, wanted: Mask | None = None
) -> NDArray[np.float32]:
    """Score the ``wanted`` flows, or all. The table must have the baseline's features."""
    is_wanted = np.zeros(len(flows.table), np.bool_)
    is_wanted[flows.rows] = True if wanted is None else wanted
    parts = table_points(flows.table, flows.rows)
    scores = [baseline.scores(points.filter(is_wanted[rows])) for rows, points in parts]
    return np.concatenate([np.empty(0, np.float32), *scores])


def read_as(schema: Schema, paths: Sequence[str | Path], options: ReadOptions) -> FlowTable:
    """Read files with the features of ``schema``. Raise InputError if they lack them."""
    if schema == PORTABLE:
        return read_flows(paths, options.model_copy(update={"features": "portable"}))
    return read_flows(paths, options.model_copy(update={"features": "native"}), schema=schema)


def select_with_schema(
    table: FlowTable, schema: Schema, paths: Sequence[str | Path], options: ReadOptions
) -> Selection:
    """Return the table's flows with the features of ``schema``, reading its files again if needed.

    Raise InputError if the files lack those features.
    """
    if table.schema == schema:
        return Selection.whole(table)
    whole = read_as(schema, paths, options.model_copy(update={"max_rows": None}))
    return Selection(whole, np.asarray(table.source_row))
