"""A deployed cloud: waits for its gateways, sees a run through every fault, and publishes."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from cloud_server.cloud import CHECKPOINT_FILE, Cloud
from cloud_server.history import RoundRecord
from cloud_server.runs import current_run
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
from shared_models.model_folder import ModelFiles
from shared_models.networks.base import NetworkFactory

_POLL_SECONDS = 0.1
_LONGEST_PAUSE = 60
_NODES_NAMED = 8

_log = logging.getLogger(__name__)


class CloudNode:
    def __init__(self, folder: NodeFolder) -> None:
        self._config = folder.config(CloudConfig)
        self._node = Resident(folder)
        self._family = Family(self._node, self._config, "gateway")
        self.grid = NodeGrid(self._family.children)
        self._pause = 1

    @contextmanager
    def open(self) -> Iterator[Self]:
        config, node = self._config, self._node
        admission = Admission(node.name, self._family.children, config.features)
        credentials = node.folder.credentials()
        with node.running(config.metrics), listening(config.listen, credentials, admission):
            yield self

    def lead(self, factory: NetworkFactory | None, *, new_run: bool, then_exit: bool) -> None:
        """Stays after the run, to give the model to nodes that were away."""
        runs = self._node.folder.state / "runs"
        run = current_run(runs, self._config.training, new=new_run)
        self._node.note(rounds=self._config.training.rounds)
        while True:
            try:
                if not (run / CHECKPOINT_FILE).exists():
                    self._wait_for_start()
                cloud = Cloud(
                    self._config.training, run, factory=factory, on_round=self._round_done
                )
                cloud.server_app()(self.grid, new_context())
                self.publish(run)
                break
            except (RunError, OSError, InputError) as error:
                if then_exit and isinstance(error, InputError):
                    raise
                self._node.problem("run", f"the run is held up, and will try again: {error}")
                time.sleep(self._pause)
                self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        self._node.problem("run", None)
        _log.info("the run in %s is finished", run)
        while lacking := self.without_model():
            self._node.problem("model", f"the model has yet to reach {_named(lacking)}", once=True)
            time.sleep(10 * _POLL_SECONDS)
        self._node.problem("model", None)
        _log.info("every edge has the model")
        while not then_exit:
            time.sleep(_LONGEST_PAUSE)

    def publish(self, run: Path) -> None:
        model = ModelFiles.read(run)
        self._node.install(model)
        self._node.note(round=self._config.training.rounds)
        self._family.courier.model = model

    def absent(self) -> list[str]:
        return [node.name for node in self._node.status().walk() if not node.connected]

    def without_model(self) -> list[str]:
        tree = self._node.status()
        return [node.name for node in tree.walk() if node.model != tree.model]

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

    def _round_done(self, record: RoundRecord) -> None:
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
