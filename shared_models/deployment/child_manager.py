"""Gives a running cloud or gateway its children, and the tasks that come with them."""

import time

from shared_models.deployment.children import Children
from shared_models.deployment.identity import Role
from shared_models.deployment.node_config import ParentConfig
from shared_models.deployment.node_folder import CONFIG_FILE
from shared_models.deployment.publishing import ModelPublisher
from shared_models.deployment.runtime import NodeRuntime
from shared_models.deployment.status import MAX_PROBLEM_LENGTH, NodeStatus
from shared_models.model.folder import ModelFiles
from shared_models.util.errors import InputError


class ChildManager:
    def __init__(self, node: NodeRuntime, config: ParentConfig, role: Role) -> None:
        last_known = tuple(
            child.as_disconnected(time.time()) for child in node.last_status.children
        )
        self.children = Children(role, config.grace, last_known)
        self.children.enrol(config.children)
        self.publisher = ModelPublisher(self.children, node.models.current())
        self.outliers: dict[str, str] = {}
        """The nodes beneath whose replies have stood out in this run, and how."""
        self._node = node
        self._form = type(config)
        self._stamp: tuple[int, int] | None = None
        node.on_model_change = self._pass_on
        node.child_statuses = lambda: self._marked(self.children.statuses())
        node.tasks += [self._follow_config, self.children.expire, self.publisher.deliver]

    def _marked(self, nodes: tuple[NodeStatus, ...]) -> tuple[NodeStatus, ...]:
        if not (marks := self.outliers):
            return nodes
        return tuple(
            node.replace(
                stands_out=marks.get(node.name, node.stands_out or "")[:MAX_PROBLEM_LENGTH] or None,
                children=self._marked(node.children),
            )
            for node in nodes
        )

    def _pass_on(self, model: ModelFiles | None) -> None:
        self.publisher.model = model

    def _follow_config(self) -> None:
        """A new `node.yaml` adds and revokes children while the node runs."""
        try:
            file = (self._node.folder.path / CONFIG_FILE).stat()
            if self._stamp != (stamp := (file.st_ctime_ns, file.st_size)):
                self._stamp = stamp
                config = self._node.folder.config(self._form)
                self.children.grace = config.grace
                self.children.enrol(config.children)
                self._node.set_problem("config", None)
        except (InputError, OSError) as error:
            self._node.set_problem("config", f"keeps its old list of children: {error}")
