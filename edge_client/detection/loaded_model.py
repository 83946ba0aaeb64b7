"""A model that is ready to score flows, with the baseline and thresholds that apply to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from edge_client.baseline.folder import SiteBaseline
from edge_client.detection.batches import FlowBatch, ScoredBatch
from edge_client.detection.site import Thresholds
from edge_client.ingest.extraction.cells import MISSING
from edge_client.ingest.extraction.portable import PORTABLE
from shared_models.config.settings import Settings
from shared_models.flows.classes import ClassList, FlowClass, binary_name
from shared_models.flows.encoder import (
    CategoricalFeature,
    Encoded,
    Encoder,
    NumericFeature,
    distinct_rows,
)
from shared_models.flows.survey import category_key
from shared_models.flows.table import Rows, Schema
from shared_models.flows.windows import Windows
from shared_models.model.folder import Model, ModelFiles
from shared_models.model.novelty import novelty_scores
from shared_models.model.onnx_session import OnnxSession
from shared_models.model.predictions import Predictions
from shared_models.model.scoring import map_windows
from shared_models.model.spec import ModelSpec
from shared_models.util.errors import InputError

_BATCH_FLOWS = 1600


@dataclass(frozen=True)
class LoadedModel:
    trained: Model
    version: str | None
    network: OnnxSession | None
    thresholds: Thresholds
    baseline: SiteBaseline | None = None

    @classmethod
    def without_model(cls) -> Self:
        """A stand-in that calls every flow benign, for a node that has only its baseline."""
        numbers = {"lowest": 0, "highest": 0, "centre": 0, "gain": 0, "bin_edges": (), "unit": None}
        encoder = Encoder(
            logarithmic=False,
            clip=1,
            host_seconds=None,
            numeric=tuple(
                NumericFeature.model_validate(numbers | {"name": n}) for n in PORTABLE.numeric
            ),
            categorical=tuple(
                CategoricalFeature(name=n, keys=(category_key(MISSING),))
                for n in PORTABLE.categorical
            ),
        )
        benign = FlowClass(name=binary_name(True), benign=True, training_rows=0)
        classes = ClassList(task="binary", members=(benign,), permitted=None, seen_labels=())
        spec = ModelSpec(settings=Settings(features="portable"), encoder=encoder, classes=classes)
        return cls(Model(spec, {}), None, None, Thresholds(log_odds=None, novelty=None))

    @classmethod
    def of(cls, files: ModelFiles, threads: int = 1) -> Self:
        """Load a model with the thresholds of its run."""
        model = Model.of(files)
        if model.onnx is None:
            raise InputError(f"model {files.version} has no ONNX export; its run's log says why")
        try:
            network = OnnxSession(model.onnx, threads)
        except Exception as error:  # the runtime's errors share no other class
            raise InputError(f"ONNX Runtime cannot load model {files.version}: {error}") from error
        return cls(model, files.version, network, Thresholds.of_run(model))

    @property
    def spec(self) -> ModelSpec:
        return self.trained.spec

    @property
    def baseline_schema(self) -> Schema | None:
        return self.baseline.baseline.schema if self.baseline else None

    @property
    def knows_attacks(self) -> bool:
        return not self.spec.classes.benign.all()

    @property
    def schema(self) -> Schema:
        """The features to read from a log."""
        is_portable = self.spec.settings.features == "portable"
        return PORTABLE if is_portable else self.spec.encoder.source_schema

    def logits(self, flows: Encoded, groups: Sequence[Windows]) -> NDArray[np.float32]:
        """Of the flows that these consecutive windows score."""
        if self.network is None or len(self.spec.classes) == 1:
            return np.zeros((sum(int(group.scored().sum()) for group in groups), 1), np.float32)
        parts = (part for group in groups for part in group.in_parts(_BATCH_FLOWS))
        score = partial(_score_distinct_windows, self.network)
        return np.concatenate(
            [map_windows(score, flows.take, windows)[windows.scored()] for windows in parts]
        )

    def score(self, flows: FlowBatch, logits: NDArray[np.float32]) -> ScoredBatch:
        """Apply the thresholds. Novelty comes from the baseline, or else from the shared score."""
        benign, thresholds, fitted = self.spec.classes.benign, self.thresholds, self.baseline
        predictions = Predictions.at(logits, benign, thresholds.log_odds)
        novelty, baseline = None, None
        if fitted and self.baseline_schema == flows.point_schema:
            baseline, novelty = fitted.baseline, fitted.baseline.scores(flows.metadata)
            thresholds = Thresholds(log_odds=thresholds.log_odds, novelty=fitted.report.threshold)
        elif self.trained.scores_novelty:
            distinct, places = flows.encoded.distinct()
            novelty = novelty_scores(self.trained.profile, distinct)[places]
        is_novel = np.zeros(len(flows), np.bool_)
        if novelty is not None and thresholds.novelty is not None:
            is_novel = novelty >= thresholds.novelty
        novel_log_odds = thresholds.log_odds
        if (
            baseline
            and fitted
            and fitted.report.raised_cut is not None
            and "calibration" not in fitted.report.origins
        ):
            # A novel flow alerts anyway, so the run's lower threshold names it at no cost.
            named = Predictions.at(logits[is_novel], benign, novel_log_odds := self.trained.cut)
            predictions.predicted[is_novel] = named.predicted
        is_attack = ~benign[predictions.predicted]
        return ScoredBatch(
            flows, predictions, novelty, is_attack, is_novel, thresholds, novel_log_odds, baseline
        )


def _score_distinct_windows(
    network: OnnxSession, flows: Encoded, positions: Rows
) -> NDArray[np.float32]:
    """A flood or a scan is mostly copies of one window."""
    firsts, copies = distinct_rows(np.empty((len(positions), 0), np.float32), positions)
    return network(flows, positions[firsts])[copies]
