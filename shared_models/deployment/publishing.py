"""Sends the finished model to each connected child that lacks it, and installs it there."""

import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from shared_models.deployment.children import Children
from shared_models.federation.apps import handle
from shared_models.federation.flower import (
    ClientApp,
    ConfigRecord,
    Context,
    Message,
    RecordDict,
    error_reply,
    new_message,
)
from shared_models.federation.grid import node_id
from shared_models.model.folder import ModelFiles
from shared_models.util.errors import InputError

PUBLISH = "query.publish"
_RETRY_SECONDS = 5

_log = logging.getLogger(__name__)


def accept_models(app: ClientApp, install: Callable[[ModelFiles], None]) -> None:
    """Make a child's app verify each model that its parent sends, and pass it to ``install``."""

    def accept(message: Message, context: Context) -> Message:
        try:
            sent = message.content.config_records["model"]
            files = {name: content for name, content in sent.items() if isinstance(content, bytes)}
            install(ModelFiles.from_contents(files, "the published model"))
        except InputError as error:
            return error_reply(message, str(error))
        except OSError as error:
            return error_reply(message, f"cannot store the model: {error.strerror}")
        return Message(RecordDict(), reply_to=message)

    handle(app, PUBLISH, accept)


class ModelPublisher:
    """Sends ``model`` to the children that need it, and backs off from one that fails."""

    def __init__(self, children: Children, model: ModelFiles | None) -> None:
        self.model = model
        self._children = children
        self._not_before: dict[str, float] = {}
        self._failures: dict[str, int] = {}

    def deliver(self) -> None:
        """Start the sends that are due. Call it regularly; it does not block."""
        if (model := self.model) is None:
            return
        now = time.monotonic()
        for child in self._children.statuses():
            is_due = child.connected and child.needs_model(model.version)
            if is_due and now >= self._not_before.get(child.name, 0):
                content = RecordDict({"model": ConfigRecord(dict(model.contents))})
                message = new_message(content, PUBLISH, node_id(child.name), "", None)
                if send := self._children.get(child.name):
                    self._not_before[child.name] = math.inf
                    send(message).add_done_callback(
                        partial(self._on_reply, child.name, model.version)
                    )

    def _on_reply(self, name: str, version: str, future: Future[Message]) -> None:
        if (reply := future.result()).has_error():
            failures = self._failures[name] = self._failures.get(name, 0) + 1
            _log.warning("%s did not take the model: %.200s", name, reply.error.reason)
            # Each attempt sends the whole model, over what may be a metered link.
            self._not_before[name] = time.monotonic() + _RETRY_SECONDS * min(failures**2, 200)
        else:
            self._children.update_status(name, model=version)
            self._failures.pop(name, None)
            del self._not_before[name]
