"""Runs one job of a comparison, in this process and on one core."""

import resource
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from cloud_server.checkpoint import Checkpoint
from cloud_server.cloud import CHECKPOINT_FILE, HISTORY_FILE, Cloud
from cloud_server.history import History
from cloud_server.stages import Traffic
from edge_client.detection.site import Thresholds
from edge_client.edge import Edge
from shared_models.config.settings import Settings
from shared_models.families.plugins import NO_PLUGINS, Hardware, Plugins
from shared_models.families.registry import Families
from shared_models.federation.apps import client_app
from shared_models.federation.flower import Grid, new_context
from shared_models.federation.messages import Request
from shared_models.federation.phases.bins import refine_bins
from shared_models.federation.phases.survey import SURVEY
from shared_models.flows.selection import Selection
from shared_models.flows.splits import LocalSplit
from shared_models.flows.survey import Survey
from shared_models.model.folder import Model
from shared_models.model.spec import ModelSpec
from shared_models.util.atomic import write_atomically
from simulations.comparison import outcome
from simulations.comparison.outcome import OUTCOME_FILE, Measures, Outcome, Point
from simulations.comparison.plan import FEDERATED, Job, is_classical
from simulations.engines.link_simulator import LinkSimulator
from simulations.engines.tiers import cloud_grid, deliver_on_thread
from simulations.evaluation import Evaluation, evaluate_logits, evaluate_model
from simulations.hostile import AttackPlan
from simulations.run_folder import open_run_folder
from simulations.scenario import Scenario, assign_gateways, build_scenario
from simulations.tensorboard_log import tensorboard_log

_BYTES_PER_VALUE = 4
_NO_TRAFFIC: Measures = dict.fromkeys(Traffic.model_fields, 0)


class _PooledEdge(Edge):
    """The one node of the centralised arm, which has every edge's training and validation rows."""

    def __init__(self, parts: Sequence[LocalSplit], families: Families) -> None:
        training = Selection.union([part.training for part in parts])
        super().__init__("all", training, families)
        self._pooled = LocalSplit(training, Selection.union([part.validation for part in parts]))

    def split(self, settings: Settings) -> LocalSplit:
        return self._pooled


class JobRunner:
    """Builds a job's edges and surveys their flows, ready to train and test its arm."""

    def __init__(self, job: Job, plugins: Plugins = NO_PLUGINS, worker: int = 0) -> None:
        self.job, self._plugins = job, plugins
        self.scenario: Scenario = build_scenario(job.config)
        self.config = config = self.scenario.config
        self._families = families = Families(plugins, Hardware(config.device, 1, worker))
        flows = {n: Selection(self.scenario.table, rows) for n, rows in self.scenario.edges.items()}
        self.edges = [Edge(name, own, families) for name, own in flows.items()]
        sites = assign_gateways(
            list(flows), config.gateways if job.gateways is None else job.gateways
        )
        attack_plan = AttackPlan.of(config, flows, sites)
        self.federated_edges = [attack_plan.make_edge(*pair, families) for pair in flows.items()]
        surveys = [
            edge.answer(SURVEY, Request(config.base_settings())).survey for edge in self.edges
        ]
        spec = ModelSpec.from_survey(Survey.total(list(filter(None, surveys))), config)
        self.pooled = _PooledEdge([edge.split(config) for edge in self.edges], families)
        self.spec = refine_bins(self.pooled.answer, spec.model_copy(update={"edges": 1}))
        self.curve: list[Point] = []
        self.refit_curve: dict[int, float] = {}

    def run(self) -> None:
        """Train and test, and write the outcome to the job's folder."""
        config, holdout = self.config, self.scenario.holdout
        with open_run_folder(config, list(self.scenario.data_hashes.values()), resume=True):
            tests, hits, costs = [], None, dict[str, float | None]()
            for evaluation, spent in self._train_models():
                tests.append(evaluation.scores)
                hits = np.packbits(evaluation.is_correct).tobytes()
                costs = {key: (costs.get(key) or 0) + (spent[key] or 0) for key in spent}
            alone = self.job.arm == "local-only"
            per_edge = {
                edge.name: outcome.edge_scores(
                    tests[number if alone else 0], self._class_counts(edge)
                )
                for number, edge in enumerate(self.edges)
            }
            schema = self.scenario.table.schema
            values = len(schema.numeric) + len(schema.categorical) + 1
            costs["raw_bytes"] = len(holdout.training) * values * _BYTES_PER_VALUE
            if alone or self.job.arm == "centralised":
                costs |= _NO_TRAFFIC | {"bytes_to_cloud": 0 if alone else costs["raw_bytes"]}
            costs["peak_megabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024e-6
            result = Outcome(
                **self.job.model_dump(include={"panel", "position", "name", "arm"}),
                seed=config.seed,
                data=self.scenario.describe(),
                scores=outcome.mean_scores(tests, per_edge),
                costs=costs,
                per_class=outcome.mean_class_scores(tests),
                per_edge=per_edge,
                curve=[] if alone else self.curve,
                refit_curve={} if alone else self.refit_curve,
                test_set=outcome.identify_test_set(
                    [file.digest for file in holdout.test.table.files],
                    np.asarray(holdout.test.table.source_row)[holdout.test.rows],
                ),
                hits=None if alone else hits,
            )
            write_atomically(config.out / OUTCOME_FILE, result.model_dump_json())

    def _train_models(self) -> Iterator[tuple[Evaluation, Measures]]:
        """Yield each model's evaluation and costs. Only the local-only arm has several."""
        if self.job.arm in FEDERATED:  # it runs its own survey, whose cost counts too
            yield self._train_network(self.federated_edges, None, self.config.out)
            return
        if self.job.arm == "centralised":
            if is_classical(self.job.learner):
                yield self._fit_classical(self.pooled, self.spec)
            else:
                yield self._train_network([self.pooled], self.spec, self.config.out)
            return
        for edge in self.edges:
            spec = self._local_spec(edge)
            if is_classical(self.job.learner):
                yield self._fit_classical(edge, spec)
            else:
                with tempfile.TemporaryDirectory() as folder:
                    yield self._train_network([edge], spec, Path(folder))

    def _train_network(
        self, nodes: Sequence[Edge], spec: ModelSpec | None, folder: Path
    ) -> tuple[Evaluation, Measures]:
        config = self.config.model_copy(update={"local_epochs": self.spec.settings.local_epochs})
        with (
            _in_process_grid(nodes, self.scenario, self._plugins) as grid,
            tensorboard_log(folder, wanted=config.tensorboard) as log,
        ):
            cloud = Cloud(
                config,
                folder,
                self._families,
                on_round=log,
                on_refit=log,
                spec=spec,
                under_attack=config.is_attacked,
            )
            cloud.server_app()(grid, new_context())
        history = History(folder / HISTORY_FILE).read()
        self.curve = outcome.curve_of(history, config.gateway_rounds)
        progress = Checkpoint.load(folder / CHECKPOINT_FILE).progress
        self.refit_curve, costs = (
            outcome.refit_curve_of(progress),
            outcome.costs_of(history, progress),
        )
        test = self.scenario.holdout.test
        return evaluate_model(Model.load(folder), test, self._families), costs

    def _fit_classical(self, node: Edge, spec: ModelSpec) -> tuple[Evaluation, Measures]:
        from simulations.comparison.classical import fit_classical

        began = time.monotonic()
        fitted = fit_classical(self.job.learner, spec, node.split(self.config))
        seconds = time.monotonic() - began
        test = self.scenario.holdout.test
        logits = fitted.logits(test.with_host_counts(spec.encoder.host_seconds))
        thresholds = Thresholds(log_odds=fitted.cut, novelty=None)
        return evaluate_logits(logits, thresholds, spec, test), {"seconds": seconds}

    def _class_counts(self, edge: Edge) -> dict[str, int]:
        classes = self.spec.classes
        targets = classes.targets(edge.split(self.config).training)
        counts = np.bincount(targets[targets >= 0], minlength=len(classes))
        return dict(zip(classes.names, counts.tolist(), strict=True))

    def _local_spec(self, edge: Edge) -> ModelSpec:
        """Return the spec for an edge that trains alone, and so knows only its own class sizes."""
        classes, counts = self.spec.classes, self._class_counts(edge)
        members = [m.model_copy(update={"training_rows": counts[m.name]}) for m in classes.members]
        own = classes.model_copy(update={"members": tuple(members)})
        return self.spec.model_copy(update={"classes": own})


@contextmanager
def _in_process_grid(edges: Sequence[Edge], scenario: Scenario, plugins: Plugins) -> Iterator[Grid]:
    """Yield a Grid whose edges take turns on one thread.

    They cannot run in parallel, because they share one neural network and torch's generator.
    """
    links = LinkSimulator(scenario.config, [edge.name for edge in edges], scenario.gateways)
    with ThreadPoolExecutor(1) as thread:
        apps = {
            edge.name: deliver_on_thread(
                client_app(edge.answer, Families(plugins).phases, reveal_errors=True),
                thread,
                partial(links.compute_seconds.__setitem__, edge.name),
            )
            for edge in edges
        }
        with cloud_grid(apps, scenario.gateways, scenario.config.out, links, plugins) as grid:
            yield grid
