"""A deployed cloud. It waits for its gateways, trains through faults, and publishes the model."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

from cloud_server import runs
from cloud_server.checkpoint import Checkpoint
from cloud_server.cloud import CHECKPOINT_FILE, HISTORY_FILE, Cloud
from cloud_server.failures import ChangeWatcher, explain_failure, is_transient
from cloud_server.fleet import Fleet
from cloud_server.history import History, RefitRecord, RoundRecord, ValidationScores
from cloud_server.publish_check import ModelInUse, PublishCheck
from cloud_server.publish_decision import PublishDecision, holdings_fingerprint
from cloud_server.stages import flagged_nodes
from cloud_server.surveying import NO_BENIGN
from shared_models.deployment.child_manager import ChildManager
from shared_models.deployment.link.admission import Admission
from shared_models.deployment.link.parent import listen_for_children
from shared_models.deployment.node_config import CloudConfig
from shared_models.deployment.node_folder import NodeFolder
from shared_models.deployment.runtime import NodeRuntime
from shared_models.families.registry import Families
from shared_models.federation.flower import new_context
from shared_models.federation.grid import NodeGrid
from shared_models.model.folder import MODEL_FOLDER, Model, ModelFiles
from shared_models.util.errors import InputError, RunError
from shared_models.util.text import join_names

_POLL_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 60
_MAX_TRIES = 3
"""How many times a round may fail with its nodes connected before the run counts as failed."""
_Result = TypeVar("_Result")

_log = logging.getLogger(__name__)


class CloudNode:
    def __init__(self, folder: NodeFolder) -> None:
        self._config = folder.config(CloudConfig)
        self._runs = folder.state / "runs"
        self._node = NodeRuntime(folder)
        self._node.find_model_copy = partial(runs.find_model_copy, self._runs)
        self._manager = ChildManager(self._node, self._config, "gateway")
        self.grid = NodeGrid(self._manager.children, of_gateways=True)
        self.fleet = Fleet(self._node, self._config)
        self._backoff, self._tries = 1, 0
        self._failure_type: type[Exception] = RunError
        """The type of the last run's error, which decides the exit status."""

    @contextmanager
    def open(self) -> Iterator[Self]:
        """Start the node and listen for gateways, for the length of the block."""
        config, node = self._config, self._node
        admission = Admission(node.name, self._manager.children, config.features)
        credentials = node.folder.credentials()
        with node.run(config.metrics), listen_for_children(config.listen, credentials, admission):
            yield self

    def run(self, families: Families, *, new_run: bool, exit_when_done: bool) -> None:
        """Complete the current run, then keep delivering its model and start further runs."""
        self._node.update_status(rounds=self._config.training.rounds)
        run = self._retry(partial(self._first_run, new=new_run), raise_input_errors=exit_when_done)
        while True:
            decision = self._retry(
                partial(self._complete_run, run, families), raise_input_errors=exit_when_done
            )
            if exit_when_done:
                if decision.failed:
                    raise self._failure_type(decision.status_text(run))
                while not self._check_delivery():
                    time.sleep(_POLL_SECONDS)
                return
            self._wait_for_next_run(run, decision)
            run = self._retry(partial(self._start_next_run, run, decision))

    def publish(self, run: Path) -> None:
        self._node.install(ModelFiles.read(run))

    def _retry(
        self, attempt: Callable[[], _Result], *, raise_input_errors: bool = False
    ) -> _Result:
        """Call ``attempt`` until it succeeds, with a growing pause after each failure."""
        while True:
            try:
                result = attempt()
            except (RunError, OSError, InputError) as error:
                if raise_input_errors and isinstance(error, InputError):
                    raise
                notice = f"the run is held up, and will try again: {explain_failure(error)}"
                self._node.set_problem("run", notice)
                time.sleep(self._backoff)
                self._backoff = min(2 * self._backoff, _MAX_BACKOFF_SECONDS)
            else:
                self._node.set_problem("run", None)
                self._backoff, self._tries = 1, 0
                return result

    def _first_run(self, *, new: bool) -> Path:
        """Return the run to resume, or a new one if the last ended without a usable model."""
        run = runs.current_run(self._runs, self._config.training, new=new)
        decision, has_model = runs.intact_decision(run), self._node.status().model is not None
        if decision and (decision.failed or not (decision.published or has_model)):
            return self._start_next_run(run, decision)
        return run

    def _start_next_run(self, run: Path, decision: PublishDecision) -> Path:
        """Create the next run, which starts from the model in use.

        If ``run`` itself started from a model and went wrong, the same start would go wrong again,
        so the next run starts from scratch.
        """
        went_wrong = decision.failed or not (decision.published or decision.lacked)
        from_scratch = went_wrong and (run / runs.START_FOLDER).exists()
        start = None if from_scratch else self._node.models.newest_intact()
        self._node.update_status(round=0)
        return runs.current_run(self._runs, self._config.training, new=True, start_from=start)

    def _complete_run(self, run: Path, families: Families) -> PublishDecision:
        """Do whatever the run still lacks of training, checking and publishing."""
        runs.quarantine_damaged_files(run)
        decision = PublishDecision.load(run)
        if decision is None or not (decision.failed or (run / MODEL_FOLDER).exists()):
            decision = self._train_and_check(run, families, decision)
            decision.save(run)
        if not decision.failed:
            decision = self._publish_if_allowed(run, decision)
            self._mark_outliers(run)
            _log.info("the run in %s is finished", run)
        self._node.set_problem("verdict", decision.status_text(run), once=True)
        self._node.update_status(round=0 if decision.failed else self._config.training.rounds)
        runs.delete_old_runs(self._runs, self._node.models.versions())
        return decision

    def _train_and_check(
        self, run: Path, families: Families, decision: PublishDecision | None
    ) -> PublishDecision:
        """Train and check the model. A run that has a ``decision`` only rebuilds its model."""
        start = None
        if not (run / CHECKPOINT_FILE).exists():
            self.fleet.wait_for_start()
            start = runs.starting_model(run, self._node.models.newest_intact())
        cloud = Cloud(
            self._config.training,
            run,
            families,
            on_round=partial(self._on_round, run),
            on_refit=self._on_refit,
            start_from=start,
            deployed=True,
        )
        try:
            cloud.server_app()(self.grid, new_context())
            return decision or self._check_model(cloud, ModelFiles.read(run), families)
        except Exception as error:  # record any failure, or a restart would only repeat it
            self._tries = 0 if is_transient(error, self.fleet) else self._tries + 1
            if isinstance(error, RunError | OSError) and self._tries < _MAX_TRIES:
                raise
            if not isinstance(error, RunError | InputError):
                _log.exception("run %s failed", run.name)
            self._failure_type = InputError if isinstance(error, InputError) else RunError
            last = runs.last_decision(self._runs)
            return PublishDecision(
                published=False,
                failed=True,
                reasons=(explain_failure(error),),
                attacks=last.attacks if last else None,
                lacked=holdings_fingerprint(cloud.progress.holdings if cloud.progress else {}),
            )

    def _check_model(self, cloud: Cloud, new: ModelFiles, families: Families) -> PublishDecision:
        assert cloud.progress is not None
        self._node.refresh_model(force=True)
        skips_comparison = (
            self._config.publish == "always" or self._node.status().model == new.version
        )
        check = PublishCheck(
            cloud.progress,
            ModelInUse() if skips_comparison else self._model_in_use(),
            lambda phase, request: cloud.run_round(self.grid, phase, request).reply,
            families,
            self.fleet.edges_by_gateway,
        )
        return check.decide(Model.of(new))

    def _model_in_use(self) -> ModelInUse:
        models, last = self._node.models, runs.last_decision(self._runs)
        intact, version = models.newest_intact(), models.current_version()
        # Release 0.1 could publish a model of attacks alone, whose recall means nothing.
        if version is None or (intact and not intact.card.spec.classes.has_benign_rows):
            return ModelInUse()
        is_damaged = intact is None or intact.version != version
        return ModelInUse(
            Model.of(intact) if intact else None, last.attacks if last else None, is_damaged
        )

    def _publish_if_allowed(self, run: Path, decision: PublishDecision) -> PublishDecision:
        model = ModelFiles.read(run)
        if not model.card.spec.classes.has_benign_rows:  # from a run of release 0.1
            failure = {"failed": True, "reasons": (NO_BENIGN,), "lacked": holdings_fingerprint({})}
            return decision.replace(published=False, **failure)
        if not decision.published and self._config.publish == "always":
            decision = decision.replace(published=True, reasons=(), attacks=None, lacked=None)
            decision.save(run)
        if decision.published:
            self._node.install(model)
        return decision

    def _wait_for_next_run(self, run: Path, decision: PublishDecision) -> None:
        """Wait until retraining is due, or until the edges have data that the last run lacked."""
        hours, watch = self._config.retrain_hours, None
        due = min(decision.finished, time.time()) + 3600 * hours if hours else math.inf
        if decision.lacked and not (hours and self._node.models.current()):
            cloud = Cloud(self._config.training, run, deployed=True)
            watch = ChangeWatcher(
                decision.lacked, self.fleet, partial(cloud.survey_holdings, self.grid)
            )
        is_delivered = False
        while (left := due - time.time()) > 0:
            is_delivered = is_delivered or self._check_delivery()
            try:
                if watch and watch.has_changed():
                    break
            except InputError as error:  # the data may have changed and still allow no run
                if decision.failed:
                    notice = decision.replace(reasons=(str(error),)).status_text(run)
                    self._node.set_problem("verdict", notice, once=True)
            time.sleep(min(left, _POLL_SECONDS))
        self._node.set_problem("model", None)

    def _check_delivery(self) -> bool:
        """Return whether every node has the model, and name those that lack it in the status."""
        lacking = self.fleet.nodes_without_model()
        notice = f"the model has yet to reach {join_names(lacking)}" if lacking else None
        self._node.set_problem("model", notice, once=True)
        if not lacking and self._node.status().model:
            _log.info("every edge has the model")
        return not lacking

    def _mark_outliers(self, run: Path) -> None:
        with suppress(FileNotFoundError):  # a damaged checkpoint has been set aside
            progress = Checkpoint.load(run / CHECKPOINT_FILE).progress
            history = History(run / HISTORY_FILE)
            history.truncate(progress.rounds_done)
            self._manager.outliers = flagged_nodes(progress.stages(history.read()))

    def _on_round(self, run: Path, record: RoundRecord) -> None:
        if flagged_nodes([record]) or self._manager.outliers or record.round == 1:
            self._mark_outliers(run)
        node, rounds = self._node, self._config.training.rounds
        self._backoff, self._tries = 1, 0
        node.set_problem("run", None)
        node.update_status(round=min(record.round, rounds - 1))  # the last one shows as "finished"
        node.gauges["round_seconds"] = ("How long the last round took.", record.seconds)
        node.gauges["edges_trained"] = ("Edges that counted in the last round.", record.edges)
        score = self._report_validation(record.validation)
        _log.info("round %d/%d: %d edges, %s", record.round, rounds, record.edges, score)
        unknown = join_names([f"{name} ({n} rows)" for name, n in record.unknown_classes.items()])
        notice = f"the run does not know the class {unknown}, which waits for the next run"
        node.set_problem("classes", notice if unknown else None, once=True)

    def _on_refit(self, record: RefitRecord) -> None:
        self._backoff, self._tries = 1, 0
        self._node.set_problem("run", None)
        self._node.gauges["refit_round_trips"] = (
            "How many of the refit's round trips are done.",
            record.round_trip,
        )
        score = self._report_validation(record.validation)
        _log.info(
            "refit %d/%d: %d edges, %s", record.round_trip, record.round_trips, record.edges, score
        )

    def _report_validation(self, scores: ValidationScores | None) -> str:
        """Set the gauge, and return the words for the log."""
        if scores is None:
            return "no validation rows"
        self._node.gauges["validation_macro_f1"] = ("The run's latest.", scores.macro_f1)
        return f"validation macro-F1 {scores.macro_f1:.2%}"
