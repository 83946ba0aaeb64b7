"""A model that is ready to score, with the thresholds in force."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from edge_client.detection.flows import Flows, Scored
from shared_models.blueprint import Blueprint
from shared_models.errors import InputError
from shared_models.flows.encoder import Encoded
from shared_models.flows.extraction.portable import PORTABLE
from shared_models.flows.table import Schema
from shared_models.flows.windows import Windows
from shared_models.model_folder import Model, ModelFiles
from shared_models.model_site import Thresholds
from shared_models.novelty import novelty_scores
from shared_models.onnx_network import OnnxNetwork
from shared_models.verdicts import Verdicts

_BATCH_FLOWS = 1600


@dataclass(frozen=True)
class Judge:
    model: Model
    version: str
    network: OnnxNetwork
    thresholds: Thresholds

    @classmethod
    def of(cls, files: ModelFiles, threads: int = 1) -> Self:
        """With the thresholds of its run."""
        model = Model.of(files)
        if model.onnx is None:
            raise InputError(f"model {files.version} has no ONNX export; its run's log says why")
        try:
            network = OnnxNetwork(model.onnx, threads)
        except Exception as error:  # the runtime's errors share no other class
            raise InputError(f"ONNX Runtime cannot load model {files.version}: {error}") from error
        return cls(model, files.version, network, Thresholds.of_run(model))

    @property
    def blueprint(self) -> Blueprint:
        return self.model.blueprint

    @property
    def schema(self) -> Schema:
        """What to ask of a reader."""
        is_portable = self.blueprint.settings.features == "portable"
        return PORTABLE if is_portable else self.blueprint.encoder.source_schema

    def logits(self, flows: Encoded, groups: Sequence[Windows]) -> NDArray[np.float32]:
        """Of the flows that these consecutive windows score."""
        if len(self.blueprint.classes) == 1:
            return np.zeros((sum(int(group.scored().sum()) for group in groups), 1), np.float32)
        parts = []
        for windows in (part for group in groups for part in group.in_parts(_BATCH_FLOWS)):
            first, end = windows.starts[0], windows.starts[-1] + windows.length
            # A flood or a scan is mostly copies of one flow.
            distinct, places = flows.take(slice(first, end)).distinct()
            logits = self.network(distinct, places[windows.positions() - first])
            parts.append(logits[windows.scored()])
        return np.concatenate(parts)

    def verdicts(self, flows: Flows, logits: NDArray[np.float32]) -> Scored:
        benign, model = self.blueprint.classes.benign, self.model
        verdicts = Verdicts.at(logits, benign, self.thresholds.log_odds)
        novelty = None
        if model.scores_novelty:
            distinct, places = flows.encoded.distinct()
            novelty = novelty_scores(model.profile, distinct)[places]
        is_novel = np.zeros(len(flows), np.bool_)
        if novelty is not None and self.thresholds.novelty is not None:
            is_novel = novelty >= self.thresholds.novelty
        return Scored(flows, verdicts, novelty, ~benign[verdicts.predicted], is_novel)
