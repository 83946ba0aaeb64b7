"""An edge: answers each phase from its own flows, which never leave it."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from edge_client.checking import count_verdicts
from edge_client.floor import Floor, LocalSplit
from edge_client.profiling import benign_novelty, hold_out_benign, profile_sums
from edge_client.workbench import Workbench
from shared_models.config.settings import Settings
from shared_models.federation.messages import Arrays, Reply, Request, RoundStats
from shared_models.federation.phases import (
    CHECK,
    HISTOGRAM,
    NOVELTY,
    PROFILE,
    REFIT,
    SURVEY,
    TRAIN,
    VALIDATE,
    Phase,
    cuts_of,
)
from shared_models.flows.selection import Selection
from shared_models.flows.splits import hold_out_validation, validation_split
from shared_models.flows.survey import Survey, add_counts
from shared_models.flows.table import UNLABELLED
from shared_models.model.metrics import count_confusion
from shared_models.model.novelty_votes import cast_vote
from shared_models.model.predictions import score_histogram
from shared_models.model.spec import ModelSpec
from shared_models.networks.devices import explaining_memory
from shared_models.networks.output_layer import FrozenRows
from shared_models.networks.scoring import score_flows
from shared_models.networks.training import train_locally
from shared_models.util.errors import RunError
from shared_models.util.seeds import derive_rng, derive_seed


class Edge:
    def __init__(
        self, name: str, flows: Selection, workbench: Workbench, *, fewest_rows: int = 1
    ) -> None:
        """``fewest_rows`` is the edge's own floor, which no parent can lower."""
        self.name = name
        self._floor = Floor(fewest_rows)
        self._flows = flows
        self._workbench = workbench
        self._shares: dict[tuple[object, ...], LocalSplit] = {}
        self._frozen: tuple[tuple[bytes, ModelSpec], FrozenRows] | None = None

    def answer(self, phase: Phase, request: Request) -> Reply:
        handlers = {
            SURVEY: self._survey,
            TRAIN: self._train,
            VALIDATE: self._validate,
            REFIT: self._refit,
            HISTOGRAM: self._histogram,
            CHECK: self._check,
            PROFILE: self._profile,
            NOVELTY: self._novelty,
        }
        with explaining_memory():
            return handlers[phase](request, self.shares(request.settings))

    def shares(self, settings: Settings) -> LocalSplit:
        """Every reply draws on these alone, which is how the floor holds in every phase."""
        host_seconds = settings.encoding.host_seconds
        key = (settings.seed, settings.split, settings.validation_share, host_seconds)
        if key not in self._shares:
            flows = self._flows.with_host_counts(host_seconds)
            held = hold_out_validation(
                flows,
                validation_split(settings.split, flows),
                settings.validation_share,
                derive_rng(settings.seed, self.name, "validation"),
            )
            self._shares = {key: self._floor.divide(flows, held)}
        return self._shares[key]

    def _survey(self, request: Request, shares: LocalSplit) -> Reply:
        if isinstance(request.plan, ModelSpec):
            request.plan.encoder.bind(shares.training)  # refuses flows that lack its features
        enough = _is_surveyed(request, shares.training)
        survey = Survey.of(shares.training, self.name) if enough else Survey()
        return Reply(rows=survey.rows, stats=RoundStats(edges=1), survey=survey)

    def _train(self, request: Request, shares: LocalSplit) -> Reply:
        settings = request.settings
        mounted = self._workbench.mount(request, to_train=True)
        # With a strong pull or decay, the weights would show little but the last batch.
        batches = {"batch_size": max(settings.batch_size, self._floor.smallest_batch_size)}
        training = train_locally(
            mounted.network,
            request.spec.model_copy(update={"settings": settings.model_copy(update=batches)}),
            _rows_for_a_round(request.spec, shares.training),
            train_step=mounted.train_step,
            progress=request.progress,
            seed=derive_seed(settings.seed, self.name, request.cloud_round, request.gateway_round),
        )
        if not np.isfinite(training.loss):
            raise RunError("training diverged to NaN; try a lower train.learning_rate")
        stats = RoundStats(
            edges=1,
            rows_trained=training.rows_trained,
            loss_sum=training.loss * training.rows_trained,
            unknown_classes=_unknown_classes(request.spec, shares.training),
        )
        return Reply(rows=training.rows, arrays=mounted.weights.read(), stats=stats)

    def _validate(self, request: Request, shares: LocalSplit) -> Reply:
        logits, targets = self._score(request, shares.validation)
        confusion = count_confusion(targets, logits.argmax(axis=1), logits.shape[1])
        return Reply(int(confusion.sum()), {"confusion": confusion}, RoundStats(edges=1))

    def _histogram(self, request: Request, shares: LocalSplit) -> Reply:
        logits, targets = self._score(request, shares.validation)
        histogram = score_histogram(logits, targets, request.spec.classes.benign, cuts_of(request))
        return Reply(int(histogram.sum()) // 2, {"histogram": histogram}, RoundStats(edges=1))

    def _check(self, request: Request, shares: LocalSplit) -> Reply:
        network = self._workbench.mount(request).network
        counts = count_verdicts(network, request, shares.whole, shares.validation)
        return Reply(int(counts.sum()), {"counts": counts}, RoundStats(edges=1))

    def _score(
        self, request: Request, flows: Selection
    ) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        self._frozen = None
        network, targets = (
            self._workbench.mount(request).network,
            request.spec.classes.targets(flows),
        )
        labelled = targets != UNLABELLED
        return score_flows(network, request.spec, flows, labelled), targets[labelled]

    def _refit(self, request: Request, shares: LocalSplit) -> Reply:
        """The features are the same in every round trip, so they are kept for the next."""
        key = hashlib.sha256(request.arrays["parameters"].tobytes()).digest(), request.spec
        if self._frozen is None or self._frozen[0] != key:
            flows = shares.training
            if not _is_surveyed(request, flows):
                flows = flows.where(np.zeros(len(flows), np.bool_))
            rng = derive_rng(request.settings.seed, self.name, "refit")
            network = self._workbench.mount(request).network
            fewest = self._floor.fewest_rows
            self._frozen = (key, FrozenRows.of(network, request.spec, flows, rng, fewest))
        frozen, curvature = self._frozen[1], bool(request.arrays["wants-curvature"])
        sums = frozen.sums(request.arrays["layers"], curvature=curvature)
        return Reply(frozen.rows, sums, RoundStats(edges=1))

    def _profile(self, request: Request, shares: LocalSplit) -> Reply:
        fitted_to = self._novelty_shares(request, shares).training
        rows, sums = profile_sums(request.spec, request.arrays, fitted_to)
        return Reply(rows, sums, RoundStats(edges=1))

    def _novelty(self, request: Request, shares: LocalSplit) -> Reply:
        held = self._novelty_shares(request, shares).validation
        scores = benign_novelty(request.spec, request.arrays, held)
        votes, chance = cast_vote(scores, request.settings.alert.novelty_rate)
        arrays: Arrays = {"votes": votes, "chances": np.array([chance])}
        return Reply(int(votes.sum()), arrays, RoundStats(edges=1))

    def _novelty_shares(self, request: Request, shares: LocalSplit) -> LocalSplit:
        flows, rng = shares.whole, derive_rng(request.settings.seed, self.name, "novelty")
        return self._floor.divide(flows, hold_out_benign(request.spec, flows, rng))


def _is_surveyed(request: Request, flows: Selection) -> bool:
    return bool(np.count_nonzero(flows.label != UNLABELLED) >= request.settings.survey_min_rows)


def _rows_for_a_round(spec: ModelSpec, flows: Selection) -> Selection:
    if spec.benign_edges_rest:
        is_attack = np.append(~spec.classes.benign, False)[spec.classes.targets(flows)]
        if not is_attack.any():
            return flows.where(is_attack)
    return flows


def _unknown_classes(spec: ModelSpec, flows: Selection) -> dict[str, int]:
    label = flows.label
    unknown = label[(label != UNLABELLED) & (spec.classes.targets(flows) == UNLABELLED)]
    if not len(unknown):
        return {}
    return add_counts(
        {flows.table.labels[index].class_name: int(count)}
        for index, count in zip(*np.unique(unknown, return_counts=True), strict=True)
    )
