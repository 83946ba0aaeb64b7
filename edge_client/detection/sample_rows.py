"""Scored flows as rows of a node's sample, and those rows scored again by the next model."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from edge_client.baseline.points import POINT_COLUMNS, blank_points
from edge_client.baseline.report import Origin
from edge_client.baseline.sample import draw_weights
from edge_client.detection.batches import FlowBatch, ScoredBatch, category_column
from edge_client.detection.flow_encoder import encode
from edge_client.detection.loaded_model import LoadedModel
from edge_client.detection.scorer import Scorer
from edge_client.detection.site import ModelSite, Thresholds
from edge_client.ingest.extraction.cells import factorize
from edge_client.ingest.extraction.extractor import Features
from shared_models.flows.encoder import ColumnEncoder
from shared_models.model.profile import COUNTS, cells_of
from shared_models.util.versioned_json import DamagedError

_NUMBER, _CATEGORY = "number:", "category:"
_KEPT_FACTS = ("src_ip", "src_port", "dest_ip", "dest_port", "proto", "flow_id", "label", "start")
_ROWS_AT_ONCE = 2000


def sample_rows(
    scored: ScoredBatch,
    model: LoadedModel,
    origin: Origin,
    *,
    in_order: bool,
    most: int | None = None,
) -> pl.DataFrame:
    """With ``most``, a large batch that a baseline has scored is thinned first, to save work."""
    weights = np.ones(len(scored.flows), np.float32)
    if most and scored.baseline and len(weights) > most:
        known = {"weight": weights, "novelty": scored.novelty, "is_attack": scored.is_attack}
        weights[:] = draw_weights(
            scored.flows.metadata["keys", "behaviour"].hstack(pl.DataFrame(known)), most
        )
        scored, weights = scored.take(np.flatnonzero(weights)), weights[weights > 0]
    flows, encoder = scored.flows, model.spec.encoder
    features = [
        pl.Series(_NUMBER + f.name, flows.numeric[:, at]) for at, f in enumerate(encoder.numeric)
    ]
    features += [
        flows.metadata[category_column(at)].alias(_CATEGORY + feature.name)
        for at, feature in enumerate(encoder.categorical)
    ]
    rows = flows.metadata[[*POINT_COLUMNS, *_KEPT_FACTS]].hstack(
        features + _classified(scored, model)
    )
    # The shared score is another site's idea of normal, and holds nothing back.
    waits = scored.is_novel if scored.baseline else rows["resembles"].to_numpy()
    novelty = pl.Series(scored.novelty) if scored.baseline else pl.lit(None, pl.Float32)
    return rows.with_columns(
        weight=weights,
        novelty=novelty,
        waits=waits,
        alerted=waits,
        in_order=pl.lit(in_order),
        origin=pl.lit(origin),
    )


def rescore_sample(sample: pl.DataFrame, model: LoadedModel) -> pl.DataFrame:
    """A row that lacks this model's features has no score."""
    model = replace(model, thresholds=Thresholds.of_run(model.trained), baseline=None)
    wanted = [_NUMBER + f.name for f in model.spec.encoder.numeric]
    wanted += [_CATEGORY + f.name for f in model.spec.encoder.categorical]
    columns = {
        "log_odds": np.full(len(sample), np.nan, np.float32),
        "is_attack": np.zeros(len(sample), np.bool_),
        "resembles": np.zeros(len(sample), np.bool_),
    }
    if model.version:  # other features are of no more use, and take up memory
        sample = sample.drop(
            n for n in sample.columns if n.startswith((_NUMBER, _CATEGORY)) and n not in wanted
        )
    if set(wanted) <= set(sample.columns):
        has_features = sample.select(pl.all_horizontal(pl.col(wanted).is_not_null())).to_series()
        for in_order in (True, False):
            rows = (has_features & (sample["in_order"] == in_order)).arg_true().to_numpy()
            batches = (
                _flows(part, model)
                for part in sample[[*wanted, "time"]][rows].iter_slices(_ROWS_AT_ONCE)
            )
            parts = [pl.DataFrame(_classified(s, model)) for s in _scored(batches, model, in_order)]
            for name, values in columns.items() if parts else ():
                values[rows] = pl.concat(parts)[name].to_numpy()
    return sample.with_columns(
        pl.Series(n, values, nan_to_null=True) for n, values in columns.items()
    )


def _scored(
    batches: Iterator[FlowBatch], model: LoadedModel, in_order: bool
) -> Iterator[ScoredBatch]:
    scorer = Scorer(model, in_order=in_order)
    for flows in batches:
        yield from (model.score(*classified) for classified in scorer.push(flows))
    yield from (model.score(*classified) for classified in scorer.flush())


def _classified(scored: ScoredBatch, model: LoadedModel) -> list[pl.Series]:
    log_odds = scored.predictions.log_odds
    if not model.classifies:
        log_odds = np.full_like(log_odds, np.nan)
    return [
        pl.Series("log_odds", log_odds, nan_to_null=True),
        pl.Series("is_attack", scored.is_attack),
        pl.Series("resembles", _resembles_its_class(scored, model)),
    ]


def _resembles_its_class(scored: ScoredBatch, model: LoadedModel) -> NDArray[np.bool_]:
    """Flows classed as an attack, each of whose values that attack had in training.

    A classifier also gives a class to flows unlike all that it has seen, such as a new device's.
    """
    resembles, counts = scored.is_attack.copy(), model.trained.profile.get(COUNTS)
    if counts is not None and len(rows := np.flatnonzero(resembles)):
        cells = cells_of(model.spec, scored.flows.encoded.take(rows))
        predicted, is_rare = scored.predictions.predicted[rows], counts[:, 0].sum(axis=1) == 0
        is_seen = counts[predicted[:, None], np.arange(cells.shape[1]), cells].all(axis=1)
        resembles[rows] = is_seen | is_rare[predicted]  # such a class has no counts
    return resembles


def _flows(frame: pl.DataFrame, model: LoadedModel) -> FlowBatch:
    numbers, categories = (
        [n for n in frame.columns if n.startswith(p)] for p in (_NUMBER, _CATEGORY)
    )
    encoding = ColumnEncoder(
        model.spec.encoder,
        [name.removeprefix(_NUMBER) for name in numbers],
        [name.removeprefix(_CATEGORY) for name in categories],
    )
    matrix = frame.select("time", *numbers).to_numpy()[:, 1:].astype("float32")
    features = Features(matrix, [factorize(frame[name]) for name in categories])
    return encode(encoding, features, frame.drop(*numbers, *categories))


def format_1_folder(site: ModelSite) -> Path:
    """Format 1 of a calibration kept all its flows here, with no addresses and so no baseline."""
    return site.calibration_file.with_name("calibration-flows")


def format_1_scores(site: ModelSite, model: LoadedModel) -> pl.DataFrame | None:
    """The classifier's and the shared score of each benign flow that is kept there."""
    paths, parts = sorted(format_1_folder(site).glob("*.parquet")), []
    for (_, order), of_file in groupby(paths, lambda path: path.name.split("-")[:2]):
        batches = (_flows(_read_parquet(path), model) for path in of_file)
        for scored in _scored(batches, model, order == "ordered"):
            novelty = np.zeros(len(scored.flows), "f") if scored.novelty is None else scored.novelty
            rows = blank_points(len(novelty)).hstack(_classified(scored, model)[:1])
            parts.append(
                rows.with_columns(novelty=novelty).filter(~scored.flows.metadata["attack"])
            )
    return pl.concat(parts) if parts else None


def _read_parquet(path: Path) -> pl.DataFrame:
    try:
        return pl.read_parquet(path, glob=False)
    except pl.exceptions.PolarsError as error:
        raise DamagedError(f"{path} is damaged") from error
