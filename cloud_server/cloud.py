"""The cloud: leads a run from the survey to the model folder, and resumes one that stopped."""

import logging
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from cloud_server.checkpoint import Checkpoint, Progress
from cloud_server.finishing import finish
from cloud_server.history import History, RoundRecord, ValidationScores
from cloud_server.optimiser import server_step
from cloud_server.retraining import carried_on
from cloud_server.stages import StageRecorder
from cloud_server.surveying import survey_edges
from shared_models.config.settings import BUILT_IN_MODELS, CHANGEABLE_ON_RESUME, Settings
from shared_models.federation.compression.channel import ParentChannel
from shared_models.federation.compression.error_feedback import COMPRESSION_FOLDER
from shared_models.federation.flower import Context, Grid, ServerApp
from shared_models.federation.grid import NOT_CONNECTED, NodeGrid, child_names, has_gateways
from shared_models.federation.messages import Request, RoundStats
from shared_models.federation.phases import SURVEY, TRAIN, VALIDATE, Phase
from shared_models.federation.round import RoundResult, run_round
from shared_models.federation.sampling import EdgeSampler
from shared_models.flows.survey import Survey
from shared_models.model.folder import CARD_FILE, MODEL_FOLDER, Model
from shared_models.model.metrics import Scores
from shared_models.model.predictions import why_rate_is_unmet
from shared_models.model.spec import ModelSpec
from shared_models.networks.base import Network, NetworkFactory
from shared_models.networks.building import build_network, pretraining_rounds
from shared_models.networks.export import ExportError, export_onnx
from shared_models.networks.weights import read_tensors, read_weights, write_weights
from shared_models.util.versioned_json import DamagedError

CHECKPOINT_FILE = "checkpoint.safetensors"
HISTORY_FILE = "history.jsonl"
_GATEWAY_FACTOR, _GATEWAY_SECONDS = 1.2, 2.0
"""A gateway gets this much longer than its edges, to merge their replies and send its own."""

_log = logging.getLogger(__name__)


class Cloud:
    """Its children are gateways, or edges in a flat federation: their replies look alike."""

    def __init__(
        self,
        settings: Settings,
        folder: Path,
        *,
        factory: NetworkFactory | None = None,
        on_round: Callable[[RoundRecord], None] = lambda record: None,
        spec: ModelSpec | None = None,
        start_from: Model | None = None,
        under_attack: bool = False,
        deployed: bool = False,
    ) -> None:
        """A given ``spec`` replaces the survey, so that runs can start from equal weights."""
        self.progress: Progress | None = None
        """Of the run, once it has been surveyed."""
        self._deployed = deployed
        self._start_from = start_from
        self._spec = spec
        # A researcher's own network, or one that a simulated attack has wrecked, is worth scoring.
        self._needs_export = settings.model in BUILT_IN_MODELS and not under_attack
        self._settings = settings.base_settings()
        self._folder = folder
        self._factory = factory
        self._on_round = on_round
        self._history = History(folder / HISTORY_FILE)
        self._end = ParentChannel(folder / COMPRESSION_FOLDER)
        self._draw = EdgeSampler("cloud")
        self._left_out: dict[str, str] = {}

    def server_app(self) -> ServerApp:
        app = ServerApp()

        @app.main()
        def main(grid: Grid, context: Context) -> None:
            # More threads would spin on the edges' cores, and change the sums.
            with threadpool_limits(1, "blas"):
                self._run(grid)

        return app

    def _run(self, grid: Grid) -> None:
        path = self._folder / CHECKPOINT_FILE
        state = self._resumed(path) if path.exists() else self._survey(grid)
        self.progress = state.progress
        self._history.cut_to(state.progress.rounds_done)
        while state.progress.rounds_done < state.progress.spec.rounds:
            state, record = self._train_round(grid, state)
            self._history.append(record)
            state.save(path)
            self._on_round(record)
        network = build_network(state.progress.spec, self._factory)
        if state.progress.finish is None:
            state = finish(state, network, self._meter(grid))
            state.save(path)
        self.progress = state.progress
        shutil.rmtree(self._folder / COMPRESSION_FOLDER, ignore_errors=True)
        if not (self._folder / MODEL_FOLDER / CARD_FILE).exists():
            self._save_model(state, network)

    def _save_model(self, state: Checkpoint, network: Network) -> None:
        spec, finished = state.progress.spec, state.progress.finish
        assert finished is not None
        alert, validation = spec.settings.alert, state.progress.validation
        if unmet := why_rate_is_unmet(alert, spec.classes, validation):
            _log.warning("%s", unmet)
        write_weights(network, state.weights)
        try:
            onnx = export_onnx(network, spec)
        except ExportError as error:
            if self._needs_export:
                raise
            onnx = None
            _log.warning("%s; `fedids detect` will not take this model", error)
        Model(
            spec,
            read_tensors(network),
            finished.threshold,
            state.profile,
            finished.novelty_threshold,
            onnx,
            finished.high_cut,
        ).save(self._folder / MODEL_FOLDER)

    def holdings_now(self, grid: Grid) -> dict[str, dict[str, int]]:
        """What a run that began now would train on. Raises InputError if none could."""
        survey, _ = survey_edges(self._settings, self._meter(grid).ask, deployed=self._deployed)
        return survey.holdings

    def _resumed(self, path: Path) -> Checkpoint:
        try:
            state = Checkpoint.load(path)
        except DamagedError as error:
            raise DamagedError(f"{error}; delete it, and the run starts from round 1") from None
        spec = state.progress.spec
        free = self._settings.model_dump(include=CHANGEABLE_ON_RESUME)
        spec = spec.model_copy(update={"settings": spec.settings.model_copy(update=free)})
        return replace(state, progress=state.progress.model_copy(update={"spec": spec}))

    def _survey(self, grid: Grid) -> Checkpoint:
        survey, spec, meter = Survey(), self._spec, self._meter(grid)
        if spec is None:
            survey, spec = survey_edges(self._settings, meter.ask, deployed=self._deployed)
        start = self._start_from and carried_on(self._start_from, spec, self._factory)
        spec, weights = start or (
            spec,
            read_weights(build_network(spec, self._factory)),
        )
        benign = tuple(sorted(survey.benign))
        progress = Progress(
            format_version=1,
            spec=spec,
            holdings=survey.holdings,
            benign=benign,
            survey=meter.stage(),
        )
        return Checkpoint(progress, weights, {})

    def _train_round(self, grid: Grid, state: Checkpoint) -> tuple[Checkpoint, RoundRecord]:
        meter = self._meter(grid)
        spec, number = state.progress.spec, state.progress.rounds_done + 1
        trained = meter.ask(TRAIN, Request(spec, state.weights, number))

        # Momentum from pretraining would go on moving the part that is frozen after it.
        pretraining = pretraining_rounds(spec.settings)
        step = number - pretraining if number > pretraining else number
        weights, optimiser = server_step(
            self._settings.server,
            state.weights,
            trained.arrays,
            state.optimiser if step > 1 else {},
            step,
        )

        validated = meter.ask(VALIDATE, Request(spec, weights, number))
        scores = None
        if validated.rows:
            confusion = validated.arrays["confusion"]
            scores = Scores.of(confusion, spec.classes.names, spec.classes.benign)

        stats = RoundStats.total([validated.stats, trained.stats])
        record = RoundRecord(
            round=number,
            pretraining=number <= pretraining,
            edges=trained.stats.edges,
            rows_trained=stats.rows_trained,
            loss=stats.loss_sum / stats.rows_trained if stats.rows_trained else None,
            validation=ValidationScores.model_validate(scores.model_dump()) if scores else None,
            unknown_classes=stats.unknown_classes,
            **meter.stage().model_dump(),
        )
        progress = state.progress.model_copy(update={"rounds_done": number, "validation": scores})
        return Checkpoint(progress, weights, optimiser), record

    def _meter(self, grid: Grid) -> StageRecorder:
        estimate = grid.estimated_time if isinstance(grid, NodeGrid) else lambda: None
        return StageRecorder(partial(self.ask, grid), estimate)

    def ask(self, grid: Grid, phase: Phase, request: Request) -> RoundResult:
        deadline, is_flat = self._settings.deadline, not has_gateways(grid)
        if deadline is not None and not is_flat:
            deadline *= _GATEWAY_FACTOR * (self._settings.gateway_rounds if phase is TRAIN else 1)
            deadline += _GATEWAY_SECONDS
        run = partial(
            run_round, grid, phase=phase, request=request, deadline=deadline, end=self._end
        )
        result = self._draw.ask(grid, phase, request, run) if is_flat else run(child_names(grid))
        stage = "the survey" if phase is SURVEY else f"round {request.cloud_round}"
        stage = "after the rounds" if request.trip else stage
        is_simulated = isinstance(grid, NodeGrid) and grid.estimated_time() is not None
        for node, reason in result.reply.stats.left_out.items():
            was_asked_for = is_simulated and NOT_CONNECTED in reason
            if self._left_out.get(node) != reason and not was_asked_for:
                _log.warning("%s: left out %s: %s", stage, node, reason)
        self._left_out |= result.reply.stats.left_out
        return result
