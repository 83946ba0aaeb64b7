"""Tracks which of a deployed cloud's gateways and edges are connected, and have its model."""

import logging
import math
import time
from collections.abc import Iterator, Sequence

from shared_models.deployment.node_config import CloudConfig
from shared_models.deployment.runtime import NodeRuntime
from shared_models.deployment.status import NodeStatus
from shared_models.util.text import join_names

_POLL_SECONDS = 0.1

_log = logging.getLogger(__name__)


class Fleet:
    def __init__(self, node: NodeRuntime, config: CloudConfig) -> None:
        self._node, self._config = node, config

    def absent_nodes(self) -> list[str]:
        return [node.name for node in self._node.status().walk() if not node.connected]

    def edges_by_gateway(self) -> dict[str, list[str]]:
        return {g.name: [edge.name for edge in g.children] for g in self._node.child_statuses()}

    def has_quorum(self) -> bool:
        """Return whether enough gateways are connected that each have a quorum of edges."""
        gateways = self._node.child_statuses()
        ready = [g for g in gateways if self._is_quorum(g.children, len(g.children))]
        return self._is_quorum(ready, len(gateways))

    def nodes_without_model(self) -> list[str]:
        """Return the nodes that lack the model. Below a rolled-back node, its model counts."""

        def lacking(parent: NodeStatus, version: str | None) -> Iterator[str]:
            for child in parent.children:
                if version and child.needs_model(version):
                    yield child.name
                yield from lacking(child, child.model if child.declined == version else version)

        return list(lacking(tree := self._node.status(), tree.model))

    def wait_for_start(self) -> None:
        """Wait until every node is connected, or for `start_wait` once there is a quorum.

        The survey fixes the classes of the whole run, so a late edge is worth waiting for.
        """
        deadline = math.inf
        try:
            while absent := self.absent_nodes():
                if self.has_quorum():
                    deadline = min(deadline, time.monotonic() + self._config.start_wait)
                    if time.monotonic() >= deadline:
                        _log.warning("starts without %s", join_names(absent))
                        return
                    outlook = f"; it starts without them in at most {self._config.start_wait:g} s"
                else:
                    deadline, outlook = math.inf, ""
                self._node.set_problem("start", f"the run waits for {join_names(absent)}{outlook}")
                time.sleep(_POLL_SECONDS)
        finally:
            self._node.set_problem("start", None)

    def _is_quorum(self, nodes: Sequence[NodeStatus], total: int) -> bool:
        return sum(node.connected for node in nodes) >= self._config.training.quorum_size(total)
