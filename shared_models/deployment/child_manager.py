"""Connects a running cloud or gateway to its children."""

import time

from shared_models.config.files import NODE_CONFIG_FILE
from shared_models.deployment.children import Children
from shared_models.deployment.identity import Role
from shared_models.deployment.node_config import ParentConfig
from shared_models.deployment.publishing import ModelPublisher
from shared_models.deployment.runtime import NodeRuntime
from shared_models.deployment.status import NodeStatus, truncate
from shared_models.model.folder import ModelFiles
from shared_models.util.errors import InputError


class ChildManager:
    """Keeps the children in step with `node.yaml`, sends them models and reports their status."""

    def __init__(self, node: NodeRuntime, config: ParentConfig, role: Role) -> None:
        last_known = tuple(
            child.as_disconnected(time.time()) for child in node.last_status.children
        )
        self.children = Children(role, config.grace, last_known)
        self.children.enrol(config.children)
        self.publisher = ModelPublisher(self.children, node.models.current())
        self.outliers: dict[str, str] = {}
        """For each descendant whose replies have stood out in this run, how they did."""
        self._node = node
        self._config_type = type(config)
        self._config_stamp: tuple[int, int] | None = None
        node.on_model_change = self._publish
        node.child_statuses = lambda: self._mark_outliers(self.children.statuses())
        node.tasks += [self._reload_config, self.children.expire, self.publisher.deliver]

    def _mark_outliers(self, nodes: tuple[NodeStatus, ...]) -> tuple[NodeStatus, ...]:
        if not (outliers := self.outliers):
            return nodes
        return tuple(
            node.replace(
                stands_out=truncate(outliers.get(node.name, node.stands_out or "")),
                children=self._mark_outliers(node.children),
            )
            for node in nodes
        )

    def _publish(self, model: ModelFiles | None) -> None:
        self.publisher.model = model

    def _reload_config(self) -> None:
        """Add and revoke children when `node.yaml` changes, without a restart."""
        try:
            file = (self._node.folder.path / NODE_CONFIG_FILE).stat()
            if self._config_stamp != (stamp := (file.st_ctime_ns, file.st_size)):
                self._config_stamp = stamp
                config = self._node.folder.config(self._config_type)
                self.children.grace = config.grace
                self.children.enrol(config.children)
                self._node.set_problem("config", None)
        except (InputError, OSError) as error:
            self._node.set_problem("config", f"keeps its old list of children: {error}")
