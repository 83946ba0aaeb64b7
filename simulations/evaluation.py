"""Scores a model on labelled flows that it was not trained on."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_client.detection.site import Thresholds
from shared_models.config.settings import WindowSettings
from shared_models.families.registry import Families
from shared_models.flows.classes import ClassList
from shared_models.flows.selection import Selection
from shared_models.flows.spelling import spelling_key
from shared_models.flows.table import UNLABELLED, Label
from shared_models.flows.windows import cut_windows
from shared_models.model.folder import Model
from shared_models.model.metrics import Scores, count_confusion, rate
from shared_models.model.novelty import novelty_scores
from shared_models.model.predictions import Predictions
from shared_models.model.spec import ModelSpec
from shared_models.util.atomic import atomic_writer
from shared_models.util.errors import InputError, explain_out_of_memory
from shared_models.util.text import spreadsheet_text
from simulations.ranking import Ranking
from simulations.scores import TestScores, UnseenAttacks, WindowScores, WithNovelty

_GENERIC_ATTACK_LABELS = {"1", "abnormal", "anomaly", "attack", "malicious", "malware", "true"}


class SiteNovelty(NamedTuple):
    """Each flow's novelty score and threshold from its site's baseline, or NaN without one."""

    scores: NDArray[np.float32]
    thresholds: NDArray[np.float32]


@dataclass(frozen=True)
class Evaluation:
    """A model's scores, with the true class and the prediction for each flow."""

    scores: TestScores
    flows: Selection
    true: NDArray[np.int64]
    predictions: Predictions
    novelty: NDArray[np.float32] | None

    @property
    def is_correct(self) -> NDArray[np.bool_]:
        return np.equal(self.true, self.predictions.predicted)

    def write_predictions(self, path: Path) -> None:
        import polars as pl  # imported late, as a run on cached data needs it only here

        shown = map(spreadsheet_text, self.scores.per_class)
        names = pl.Series([*shown, None], dtype=pl.Categorical)
        frame = pl.DataFrame(
            {
                "row": np.asarray(self.flows.table.source_row)[self.flows.rows],
                "label": names.gather(self.true),
                "predicted": names.gather(self.predictions.predicted),
                "attack_score": self.predictions.attack_score,
            }
            | ({} if self.novelty is None else {"novelty": self.novelty})
        )
        with atomic_writer(path) as file:
            frame.write_csv(file, float_precision=5)


def evaluate_model(
    model: Model,
    flows: Selection,
    families: Families,
    thresholds: Thresholds | None = None,
    sites: SiteNovelty | None = None,
) -> Evaluation:
    """Score a model on flows. The thresholds default to those that its run chose."""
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
    """Score the logits that any model gave for the flows."""
    classes = spec.classes
    predictions = Predictions.at(logits, classes.benign, thresholds.log_odds)
    if _has_only_binary_labels(classes, flows):
        alarms = ~classes.benign[predictions.predicted]
        predictions = Predictions(alarms.astype(np.int64), predictions.log_odds)
        logits = np.column_stack([np.zeros_like(predictions.log_odds), predictions.log_odds])
        classes = classes.as_binary()
    names, benign, true = _with_new_classes(classes, flows)
    scores = Scores.of(count_confusion(true, predictions.predicted, len(names)), names, benign)
    alarm = ~benign[predictions.predicted]
    attack = (true != UNLABELLED) & ~benign[true]
    novelty, is_novel = _flag_novel_flows(novelty, thresholds.novelty, sites)
    with_novelty = None
    if is_novel is not None:
        either, is_benign = alarm | is_novel, (true != UNLABELLED) & ~attack
        with_novelty = WithNovelty(
            attack_recall=rate(either[attack].sum(), attack.sum()),
            false_positive_rate=rate(either[is_benign].sum(), is_benign.sum()),
            unseen_recall=_unseen_attacks(classes, flows, either).recall,
            baseline="site" if sites else "shared",
        )
    return Evaluation(
        TestScores(
            **dict(scores),
            **dict(Ranking.of_logits(logits, predictions.log_odds, true, attack)),
            unseen_attacks=_unseen_attacks(classes, flows, alarm),
            windows=_window_scores(flows, spec.settings.window, attack, alarm),
            with_novelty=with_novelty,
        ),
        flows,
        true,
        predictions,
        novelty,
    )


def _flag_novel_flows(
    shared: NDArray[np.float32] | None, threshold: float | None, sites: SiteNovelty | None
) -> tuple[NDArray[np.float32] | None, NDArray[np.bool_] | None]:
    """Return each flow's novelty score and flag. A site's own score overrides the shared one."""
    is_novel = None if shared is None or threshold is None else shared >= threshold
    if sites is None:
        return shared, is_novel
    is_shared = np.isnan(sites.scores)
    scores = np.where(is_shared, np.nan if shared is None else shared, sites.scores)
    is_novel_at_site = sites.scores >= sites.thresholds
    return scores, is_novel_at_site | (is_shared & (False if is_novel is None else is_novel))


def _has_only_binary_labels(classes: ClassList, flows: Selection) -> bool:
    """Say whether the labels name no kind of attack, so that only detection can be scored."""
    attacks = [label for label in flows.table.labels if not label.benign]
    return bool(attacks) and all(
        spelling_key(label.class_name) in _GENERIC_ATTACK_LABELS
        and classes.index_of(label) == UNLABELLED
        for label in attacks
    )


def _with_new_classes(
    classes: ClassList, flows: Selection
) -> tuple[list[str], NDArray[np.bool_], NDArray[np.int64]]:
    """Extend the model's classes with those that only these flows have.

    Return the names, which of them are benign, and each flow's index into them.
    """
    names, benign = classes.names, classes.benign.tolist()
    indices = np.full(len(flows.table.labels) + 1, UNLABELLED, np.int64)
    for index in np.setdiff1d(flows.label, [UNLABELLED]):
        label: Label = flows.table.labels[index]
        indices[index] = classes.index_of(label)
        if indices[index] == UNLABELLED:
            if label.class_name not in names:
                names.append(label.class_name)
                benign.append(label.benign)
            indices[index] = names.index(label.class_name)
    return names, np.array(benign), indices[flows.label]


def _unseen_attacks(
    classes: ClassList, flows: Selection, alarm: NDArray[np.bool_]
) -> UnseenAttacks:
    seen = set(map(spelling_key, classes.seen_labels)) | _GENERIC_ATTACK_LABELS
    labels = flows.table.labels
    is_new = [not label.benign and spelling_key(label.name) not in seen for label in labels]
    unseen = np.array([*is_new, False])[flows.label]
    indices, counts = np.unique(flows.label[unseen], return_counts=True)
    return UnseenAttacks(
        rows=int(unseen.sum()),
        recall=rate(alarm[unseen].sum(), unseen.sum()),
        labels={labels[index].name: int(n) for index, n in zip(indices, counts, strict=True)},
    )


def _window_scores(
    flows: Selection, settings: WindowSettings, attack: NDArray[np.bool_], alarm: NDArray[np.bool_]
) -> WindowScores | None:
    spans = [group.positions() for group in cut_windows(flows, settings) if group.length > 1]
    if not spans:
        return None
    attack, alarm = (
        np.concatenate([flags[span].any(axis=1) for span in spans]) for flags in (attack, alarm)
    )
    return WindowScores(
        count=len(attack),
        attack_recall=rate(alarm[attack].sum(), attack.sum()),
        false_positive_rate=rate(alarm[~attack].sum(), (~attack).sum()),
    )
