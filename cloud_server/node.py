"""A deployed cloud: waits for its gateways, sees a run through every fault, and publishes."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

from cloud_server.checkpoint import Checkpoint
from cloud_server.cloud import CHECKPOINT_FILE, HISTORY_FILE, Cloud
from cloud_server.history import History, RoundRecord
from cloud_server.runs import Verdict, current_run, starting_model
from cloud_server.stages import standing_out
from cloud_server.succession import validate_both
from shared_models.deployment.node_config import CloudConfig
from shared_models.deployment.node_folder import NodeFolder
from shared_models.deployment.parenting import Family
from shared_models.deployment.resident import Resident
from shared_models.deployment.status import NodeStatus
from shared_models.errors import InputError, RunError
from shared_models.federation.flower import new_context
from shared_models.federation.grid import NodeGrid
from shared_models.federation.link.admission import Admission
from shared_models.federation.link.parent import listening
from shared_models.metrics import Scores
from shared_models.model_folder import Model, ModelFiles
from shared_models.networks.base import NetworkFactory
from shared_models.verdicts import errs_far_more, merit

_POLL_SECONDS = 0.1
_LONGEST_PAUSE = 60
_NODES_NAMED = 8
_Result = TypeVar("_Result")

_log = logging.getLogger(__name__)


class CloudNode:
    def __init__(self, folder: NodeFolder) -> None:
        self._config = folder.config(CloudConfig)
        self._node = Resident(folder)
        self._family = Family(self._node, self._config, "gateway")
        self.grid = NodeGrid(self._family.children, of_gateways=True)
        self._pause = 1

    @contextmanager
    def open(self) -> Iterator[Self]:
        config, node = self._config, self._node
        admission = Admission(node.name, self._family.children, config.features)
        credentials = node.folder.credentials()
        with node.running(config.metrics), listening(config.listen, credentials, admission):
            yield self

    def lead(self, factory: NetworkFactory | None, *, new_run: bool, then_exit: bool) -> None:
        """Stays after a run, to give the model to nodes that were away, and to begin the next."""
        runs, config = self._node.folder.state / "runs", self._config
        run = current_run(runs, config.training, new=new_run)
        self._node.note(rounds=config.training.rounds)
        while True:
            verdict = self._insist(partial(self._finish, run, factory), gives_up=then_exit)
            _log.info("the run in %s is finished", run)
            hours = None if then_exit else config.retrain_hours
            due = min(verdict.finished, time.time()) + 3600 * hours if hours else math.inf
            self._hand_out_model(until=due)
            if then_exit:
                return
            while (left := due - time.time()) > 0:
                time.sleep(min(left, _LONGEST_PAUSE))
            start = self._node.models.current()
            run = self._insist(
                partial(current_run, runs, config.training, new=True, start_from=start)
            )
            self._node.note(round=0)

    def publish(self, run: Path) -> None:
        self._node.install(ModelFiles.read(run))

    def _insist(self, attempt: Callable[[], _Result], *, gives_up: bool = False) -> _Result:
        """With ``gives_up``, bad input ends it."""
        while True:
            try:
                result = attempt()
            except (RunError, OSError, InputError) as error:
                if gives_up and isinstance(error, InputError):
                    raise
                self._node.problem("run", f"the run is held up, and will try again: {error}")
                time.sleep(self._pause)
                self._pause = min(2 * self._pause, _LONGEST_PAUSE)
            else:
                self._node.problem("run", None)
                return result

    def _finish(self, run: Path, factory: NetworkFactory | None) -> Verdict:
        if (verdict := Verdict.of(run)) is None:
            if not (run / CHECKPOINT_FILE).exists():
                self._wait_for_start()
            start, settings = starting_model(run), self._config.training
            cloud = Cloud(
                settings,
                run,
                factory=factory,
                on_round=partial(self._round_done, run),
                start_from=start,
            )
            cloud.server_app()(self.grid, new_context())
            verdict = self._judge(cloud, ModelFiles.read(run), factory)
            verdict.save(run)
        self._mark_nodes(run)
        notice = None
        if verdict.published or self._config.publish == "always":
            self.publish(run)
        elif verdict.current and verdict.candidate:
            notice = (
                f"the model of run {run.name} validates worse than the one in use, and is not"
                f" published: {_brief(verdict.candidate)} against {_brief(verdict.current)}"
            )
        self._node.problem("verdict", notice, once=True)
        self._node.note(round=self._config.training.rounds)
        return verdict

    def _judge(self, cloud: Cloud, new: ModelFiles, factory: NetworkFactory | None) -> Verdict:
        scores, current = None, self._node.models.current()
        if current and current.version != new.version and self._config.publish != "always":
            scores = validate_both(
                Model.of(current),
                Model.of(new),
                lambda phase, request: cloud.ask(self.grid, phase, request).reply,
                factory,
            )
            if scores is None:
                _log.warning(
                    "the new model cannot be compared with the one in use, and replaces it"
                )
        if scores is None:
            return Verdict(published=True, finished=time.time())
        is_no_worse = merit(scores[1]) >= merit(scores[0]) and not errs_far_more(
            scores[1], scores[0]
        )
        return Verdict(
            published=is_no_worse, finished=time.time(), current=scores[0], candidate=scores[1]
        )

    def _hand_out_model(self, *, until: float) -> None:
        while (lacking := self.without_model()) and time.time() < until:
            self._node.problem("model", f"the model has yet to reach {_named(lacking)}", once=True)
            time.sleep(10 * _POLL_SECONDS)
        self._node.problem("model", None)
        if not lacking:
            _log.info("every edge has the model")

    def absent(self) -> list[str]:
        return [node.name for node in self._node.status().walk() if not node.connected]

    def without_model(self) -> list[str]:
        """Beneath a node that is rolled back, the model to have is that node's."""

        def lacking(parent: NodeStatus, version: str | None) -> Iterator[str]:
            for child in parent.children:
                if version and child.wants(version):
                    yield child.name
                yield from lacking(child, child.model if child.declined == version else version)

        return list(lacking(tree := self._node.status(), tree.model))

    def _wait_for_start(self) -> None:
        """The survey fixes the classes, so it is worth waiting for every edge, for a while."""
        latest = math.inf
        try:
            while absent := self.absent():
                ready = [g for g in self._node.beneath() if self._is_quorum(g.children, g.children)]
                if self._is_quorum(ready, self._node.beneath()):
                    latest = min(latest, time.monotonic() + self._config.start_wait)
                    if time.monotonic() >= latest:
                        _log.warning("starts without %s", _named(absent))
                        return
                    then = f"; it starts without them in at most {self._config.start_wait:g} s"
                else:
                    latest, then = math.inf, ""
                self._node.problem("start", f"the run waits for {_named(absent)}{then}")
                time.sleep(_POLL_SECONDS)
        finally:
            self._node.problem("start", None)

    def _is_quorum(self, some: Sequence[NodeStatus], of: Sequence[NodeStatus]) -> bool:
        return sum(node.connected for node in some) >= self._config.training.needed_of(len(of))

    def _mark_nodes(self, run: Path) -> None:
        progress = Checkpoint.load(run / CHECKPOINT_FILE).progress
        self._family.stand_out = standing_out(progress.stages(History(run / HISTORY_FILE).read()))

    def _round_done(self, run: Path, record: RoundRecord) -> None:
        if standing_out([record]) or self._family.stand_out or record.round == 1:
            self._mark_nodes(run)
        node, self._pause = self._node, 1
        node.problem("run", None)
        node.note(round=record.round)
        node.gauges["round_seconds"] = ("How long the last round took.", record.seconds)
        node.gauges["edges_trained"] = ("Edges that counted in the last round.", record.edges)
        score = "no validation rows"
        if record.validation:
            score = f"validation macro-F1 {record.validation.macro_f1:.2%}"
            node.gauges["validation_macro_f1"] = ("Of the last round.", record.validation.macro_f1)
        rounds = self._config.training.rounds
        _log.info("round %d/%d: %d edges, %s", record.round, rounds, record.edges, score)
        unknown = _named([f"{name} ({n} rows)" for name, n in record.unknown_classes.items()])
        notice = f"the run does not know the class {unknown}, which waits for the next run"
        node.problem("classes", notice if unknown else None, once=True)


def _named(nodes: Sequence[str]) -> str:
    more = len(nodes) - _NODES_NAMED
    return ", ".join(nodes[:_NODES_NAMED]) + (f" and {more} more" if more > 0 else "")


def _brief(scores: Scores) -> str:
    return f"macro-F1 {scores.macro_f1:.2%} and accuracy {scores.accuracy:.2%}"
