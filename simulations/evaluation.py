"""Scores a model on labelled flows that it was not trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from edge_client.detection.site import ModelSite, Thresholds
from edge_client.ingest.reading import read_flows
from shared_models.config.read_options import ReadOptions
from shared_models.config.settings import WindowSettings
from shared_models.families.plugins import NO_PLUGINS, Hardware, Plugins
from shared_models.families.registry import Families
from shared_models.flows.classes import ClassList
from shared_models.flows.selection import Selection
from shared_models.flows.spelling import spelling_key
from shared_models.flows.table import UNLABELLED, FlowTable, Label
from shared_models.flows.windows import cut_windows
from shared_models.model.folder import Model, ModelFiles
from shared_models.model.metrics import Scores, count_confusion, rate
from shared_models.model.novelty import novelty_scores
from shared_models.model.predictions import Predictions
from shared_models.model.spec import ModelSpec
from shared_models.util.atomic import atomic_writer
from shared_models.util.errors import InputError, explain_out_of_memory
from shared_models.util.text import spreadsheet_text
from simulations.ranking import Ranking

_ANY_ATTACK = {"1", "abnormal", "anomaly", "attack", "malicious", "malware", "true"}


class UnseenAttacks(BaseModel):
    """Attacks whose label is not among the training rows. They count in all other scores too."""

    rows: int
    recall: float | None
    labels: dict[str, int]


class WindowVerdicts(BaseModel):
    """A window is an attack if any of its flows is."""

    count: int
    attack_recall: float | None
    false_positive_rate: float | None


class WithNovelty(BaseModel):
    """As the detector alerts: on a flow that is classed as an attack, or is novel."""

    attack_recall: float | None
    false_positive_rate: float | None
    unseen_recall: float | None
    baseline: Literal["shared", "site"] = "shared"
    """Whose idea of normal: the federation's, or each site's own."""


class SiteNovelty(NamedTuple):
    """For each flow, by its site's baseline; NaN where the shared score must do."""

    scores: NDArray[np.float32]
    thresholds: NDArray[np.float32]


class TestScores(Scores, Ranking):
    unseen_attacks: UnseenAttacks
    windows: WindowVerdicts | None
    with_novelty: WithNovelty | None = None


@dataclass(frozen=True)
class Evaluation:
    scores: TestScores
    flows: Selection
    true: NDArray[np.int64]
    verdicts: Predictions
    novelty: NDArray[np.float32] | None

    def write_predictions(self, path: Path) -> None:
        import polars as pl  # a run from the cache needs it only here

        shown = map(spreadsheet_text, self.scores.per_class)
        names = pl.Series([*shown, None], dtype=pl.Categorical)
        frame = pl.DataFrame(
            {
                "row": np.asarray(self.flows.table.source_row)[self.flows.rows],
                "label": names.gather(self.true),
                "predicted": names.gather(self.verdicts.predicted),
                "attack_score": self.verdicts.attack_score,
            }
            | ({} if self.novelty is None else {"novelty": self.novelty})
        )
        with atomic_writer(path) as file:
            frame.write_csv(file, float_precision=5)


def evaluate_run(
    run: Path,
    data: Sequence[Path],
    reading: Mapping[str, Any],
    device: str = "auto",
    plugins: Plugins = NO_PLUGINS,
    *,
    progress: bool = False,
) -> Evaluation:
    """``reading`` says how the files are read, where that is not as the run read its own."""
    site, files = ModelSite(run), ModelFiles.read(run)
    model = Model.of(files)
    features = model.spec.settings.features
    options = site.read_options(features, dict(reading))
    # Portable features are worked out from a file's columns, and are not among them.
    is_portable = features == options.features == "portable"
    schema = None if is_portable else model.spec.encoder.source_schema
    table = read_flows(data, options, schema=schema, progress=progress)
    flows, sites = Selection.whole(table), _of_its_baseline(site, table, data, options)
    return evaluate_model(
        model, flows, Families(plugins, Hardware(device)), site.thresholds(files), sites
    )


def _of_its_baseline(
    site: ModelSite, table: FlowTable, data: Sequence[Path], options: ReadOptions
) -> SiteNovelty | None:
    from edge_client.baseline.folder import BaselineFolder
    from edge_client.baseline.tables import novelty_of, read_as

    if (fitted := BaselineFolder(site.baseline_path).read_baseline()) is None:
        return None
    flows, schema = Selection.whole(table), fitted.baseline.schema
    if table.schema != schema:
        try:
            whole = read_as(schema, data, options.model_copy(update={"max_rows": None}))
        except InputError:  # as the detector does
            return None
        flows = Selection(whole, np.asarray(table.source_row))
    scores = novelty_of(fitted.baseline, flows)
    return SiteNovelty(scores, np.full_like(scores, fitted.report.threshold))


def evaluate_model(
    model: Model,
    flows: Selection,
    families: Families,
    thresholds: Thresholds | None = None,
    sites: SiteNovelty | None = None,
) -> Evaluation:
    spec = model.spec
    label = flows.label
    if (label == UNLABELLED).all():
        raise InputError("these flows have no labels to score against; name them with --label")
    family = families.of(spec.settings.model)
    weights = family.weights_of(model)
    thresholds = thresholds or Thresholds.of_run(model)
    counted = flows.with_host_counts(spec.encoder.host_seconds)
    novelty = None
    if model.scores_novelty:
        parts = spec.encoder.in_parts(counted, np.arange(len(flows)))
        novelty = np.concatenate([novelty_scores(model.profile, part) for _, part in parts])
    with explain_out_of_memory():
        logits = family.logits(spec, weights, counted)
    return evaluate_logits(logits, thresholds, spec, flows, novelty, sites)


def evaluate_logits(
    logits: NDArray[np.float32],
    thresholds: Thresholds,
    spec: ModelSpec,
    flows: Selection,
    novelty: NDArray[np.float32] | None = None,
    sites: SiteNovelty | None = None,
) -> Evaluation:
    classes = spec.classes
    verdicts = Predictions.at(logits, classes.benign, thresholds.log_odds)
    if _names_no_attack(classes, flows):
        alarms = ~classes.benign[verdicts.predicted]
        verdicts = Predictions(alarms.astype(np.int64), verdicts.log_odds)
        logits = np.column_stack([np.zeros_like(verdicts.log_odds), verdicts.log_odds])
        classes = classes.as_binary()
    names, benign, true = _with_new_classes(classes, flows)
    scores = Scores.of(count_confusion(true, verdicts.predicted, len(names)), names, benign)
    alarm = ~benign[verdicts.predicted]
    attack = (true != UNLABELLED) & ~benign[true]
    with_novelty, is_novel = None, None
    if novelty is not None and thresholds.novelty is not None:
        is_novel = novelty >= thresholds.novelty
    if sites:
        is_shared = np.isnan(sites.scores)
        novelty = np.where(is_shared, np.nan if novelty is None else novelty, sites.scores)
        is_novel = (sites.scores >= sites.thresholds) | (
            is_shared & (False if is_novel is None else is_novel)
        )
    if is_novel is not None:
        either, calm = alarm | is_novel, (true != UNLABELLED) & ~attack
        with_novelty = WithNovelty(
            attack_recall=rate(either[attack].sum(), attack.sum()),
            false_positive_rate=rate(either[calm].sum(), calm.sum()),
            unseen_recall=_unseen_attacks(classes, flows, either).recall,
            baseline="site" if sites else "shared",
        )
    return Evaluation(
        TestScores(
            **dict(scores),
            **dict(Ranking.of_logits(logits, verdicts.log_odds, true, attack)),
            unseen_attacks=_unseen_attacks(classes, flows, alarm),
            windows=_window_verdicts(flows, spec.settings.window, attack, alarm),
            with_novelty=with_novelty,
        ),
        flows,
        true,
        verdicts,
        novelty,
    )


def _names_no_attack(classes: ClassList, flows: Selection) -> bool:
    """Whether the labels say only benign or attack, so that only that can be scored."""
    attacks = [label for label in flows.table.labels if not label.benign]
    return bool(attacks) and all(
        spelling_key(label.class_name) in _ANY_ATTACK and classes.index_of(label) == UNLABELLED
        for label in attacks
    )


def _with_new_classes(
    classes: ClassList, flows: Selection
) -> tuple[list[str], NDArray[np.bool_], NDArray[np.int64]]:
    """The model's classes, then those that only these flows have; and each flow's place in them."""
    names, benign = classes.names, classes.benign.tolist()
    places = np.full(len(flows.table.labels) + 1, UNLABELLED, np.int64)
    for index in np.setdiff1d(flows.label, [UNLABELLED]):
        label: Label = flows.table.labels[index]
        places[index] = classes.index_of(label)
        if places[index] == UNLABELLED:
            if label.class_name not in names:
                names.append(label.class_name)
                benign.append(label.benign)
            places[index] = names.index(label.class_name)
    return names, np.array(benign), places[flows.label]


def _unseen_attacks(
    classes: ClassList, flows: Selection, alarm: NDArray[np.bool_]
) -> UnseenAttacks:
    seen = set(map(spelling_key, classes.seen_labels)) | _ANY_ATTACK
    labels = flows.table.labels
    is_new = [not label.benign and spelling_key(label.name) not in seen for label in labels]
    unseen = np.array([*is_new, False])[flows.label]
    indices, counts = np.unique(flows.label[unseen], return_counts=True)
    return UnseenAttacks(
        rows=int(unseen.sum()),
        recall=rate(alarm[unseen].sum(), unseen.sum()),
        labels={labels[index].name: int(n) for index, n in zip(indices, counts, strict=True)},
    )


def _window_verdicts(
    flows: Selection, settings: WindowSettings, attack: NDArray[np.bool_], alarm: NDArray[np.bool_]
) -> WindowVerdicts | None:
    spans = [group.positions() for group in cut_windows(flows, settings) if group.length > 1]
    if not spans:
        return None
    attack, alarm = (
        np.concatenate([flags[span].any(axis=1) for span in spans]) for flags in (attack, alarm)
    )
    return WindowVerdicts(
        count=len(attack),
        attack_recall=rate(alarm[attack].sum(), attack.sum()),
        false_positive_rate=rate(alarm[~attack].sum(), (~attack).sum()),
    )
