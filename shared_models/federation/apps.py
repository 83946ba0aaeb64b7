"""Makes a Flower ClientApp of a node that answers requests."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

from shared_models.federation.compression.channel import ChildChannel
from shared_models.federation.flower import ClientApp, Context, Message, error_reply
from shared_models.federation.messages import Reply, Request
from shared_models.federation.phases import PHASES, Phase
from shared_models.util.errors import InputError, RunError

Answer = Callable[[Phase, Request], Reply]

_log = logging.getLogger(__name__)


def client_app(
    answer: Answer, memory: Path | None = None, *, reveal_errors: bool = False
) -> ClientApp:
    """An unforeseen error may quote the node's data, so by default only its type goes up.

    What compression has yet to send is kept in the folder ``memory``.
    """
    end = ChildChannel(memory)

    def respond(phase: Phase, message: Message, context: Context) -> Message:
        try:
            request, seal = end.open(phase, message.content)
            return Message(seal(answer(phase, request)), reply_to=message)
        except (InputError, RunError) as error:
            return error_reply(message, str(error))
        except Exception as error:
            if reveal_errors:
                return error_reply(message, f"{type(error).__name__}: {error}")
            _log.exception("could not answer a %s message", phase.message_type)
            return error_reply(message, f"{type(error).__name__}; see that node's log")

    app = ClientApp()
    for phase in PHASES:
        handle(app, phase.message_type, partial(respond, phase))
    return app


def handle(
    app: ClientApp, message_type: str, function: Callable[[Message, Context], Message]
) -> None:
    category, action = message_type.split(".")
    getattr(app, category)(action)(function)
