"""What a node knows of itself and of the nodes beneath it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Self

from pydantic import Field, ValidationError

from shared_models.config.settings import Section
from shared_models.deployment.node_folder import NodeFolder

STATUS_FILE = "status.json"
MAX_PROBLEM_LENGTH = 2000
LARGEST_NUMBER = 1 << 53

Word = Annotated[str, Field(max_length=100)]
Number = Annotated[int, Field(ge=0, le=LARGEST_NUMBER)]


class NodeStatus(Section):
    name: Word
    role: Word
    connected: bool = False
    """To its parent. For the node that was asked: whether it runs."""
    last_seen: Annotated[float, Field(ge=0, lt=1e11)] | None = None
    """When a node that is not connected last was, in seconds since 1970."""
    round: Number = 0
    """The last cloud round that it worked on."""
    rounds: Number | None = None
    rows: Number | None = None
    """The flows that it holds, or that its connected children do."""
    device: Word | None = None
    model: Word | None = None
    """The version of the finished model that it has."""
    declined: Word | None = None
    """The version that it was rolled back from."""
    problem: Annotated[str, Field(max_length=MAX_PROBLEM_LENGTH)] | None = None
    stands_out: Annotated[str, Field(max_length=MAX_PROBLEM_LENGTH)] | None = None
    """How its replies have differed from its siblings' in this run, as a node above it says."""
    children: tuple["NodeStatus", ...] = ()

    def replace(self, **facts: object) -> Self:
        return self.model_copy(update=facts)

    def needs_model(self, version: str) -> bool:
        return self.model is None or version not in (self.model, self.declined)

    def as_disconnected(self, when: float | None) -> Self:
        """Nobody can see the nodes beneath one that is not connected."""
        if not self.connected:
            return self
        children = tuple(child.as_disconnected(when) for child in self.children)
        return self.replace(connected=False, last_seen=when, children=children)

    def walk(self) -> Iterator["NodeStatus"]:
        yield self
        for child in self.children:
            yield from child.walk()


def read_status(folder: NodeFolder) -> NodeStatus:
    """As the node last wrote it, which it does on every change."""
    path = folder.state / STATUS_FILE
    # The file is only a view of the running node, so a missing or torn one loses nothing.
    with suppress(FileNotFoundError, ValidationError):
        status = NodeStatus.model_validate_json(path.read_bytes())
        return status if folder.is_running() else status.as_disconnected(path.stat().st_mtime)
    identity = folder.identity
    return NodeStatus(name=identity.name, role=identity.role, connected=folder.is_running())
