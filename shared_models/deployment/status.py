"""A node's status, which includes the status of its descendants."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Self

from pydantic import Field, ValidationError

from shared_models.config.settings import Section
from shared_models.deployment.node_folder import NodeFolder

STATUS_FILE = "status.json"
_MAX_TEXT_LENGTH = 2000
MAX_NUMBER = 1 << 53

ShortText = Annotated[str, Field(max_length=100)]
_Number = Annotated[int, Field(ge=0, le=MAX_NUMBER)]


class NodeStatus(Section):
    name: ShortText
    role: ShortText
    connected: bool = False
    """Whether the node is connected to its parent. At the root, whether the node is running."""
    last_seen: Annotated[float, Field(ge=0, lt=1e11)] | None = None
    """When a disconnected node was last connected, in seconds since 1970."""
    round: _Number = 0
    """The last cloud round that it worked on."""
    rounds: _Number | None = None
    rows: _Number | None = None
    """The number of flows that it holds, or that its connected children hold."""
    device: ShortText | None = None
    model: ShortText | None = None
    """The version of the finished model that it has."""
    declined: ShortText | None = None
    """The version that it was rolled back from."""
    problem: Annotated[str, Field(max_length=_MAX_TEXT_LENGTH)] | None = None
    stands_out: Annotated[str, Field(max_length=_MAX_TEXT_LENGTH)] | None = None
    """How its replies have differed from its siblings' in this run, according to an ancestor."""
    children: tuple["NodeStatus", ...] = ()

    def replace(self, **fields: object) -> Self:
        return self.model_copy(update=fields)

    def needs_model(self, version: str) -> bool:
        return self.model is None or version not in (self.model, self.declined)

    def as_disconnected(self, when: float | None) -> Self:
        """Mark the node as disconnected, and its descendants too, since they cannot be seen."""
        if not self.connected:
            return self
        children = tuple(child.as_disconnected(when) for child in self.children)
        return self.replace(connected=False, last_seen=when, children=children)

    def walk(self) -> Iterator["NodeStatus"]:
        """Yield this node and all its descendants, each parent before its children."""
        yield self
        for child in self.children:
            yield from child.walk()


def truncate(text: str) -> str | None:
    """Cut a text to the length that a status allows. An empty text gives None."""
    return text[:_MAX_TEXT_LENGTH] or None


def read_status(folder: NodeFolder) -> NodeStatus:
    """Read the status file, which the node rewrites on every change."""
    path = folder.state / STATUS_FILE
    # The file is only a view of the running node, so a missing or corrupt one loses nothing.
    with suppress(FileNotFoundError, ValidationError):
        status = NodeStatus.model_validate_json(path.read_bytes())
        return status if folder.is_running() else status.as_disconnected(path.stat().st_mtime)
    identity = folder.identity
    return NodeStatus(name=identity.name, role=identity.role, connected=folder.is_running())
