"""A stock SuperNode's answer to its parent's request for a greeting."""

from shared_models.federation.flower import Message
from shared_models.federation.link.admission import Admission, RefusedError
from shared_models.federation.link.frames import Hello


def check_greeting(admission: Admission, name: str, reply: Message) -> Hello:
    if reply.has_error():
        raise RefusedError(f"{name}: {reply.error.reason}")
    record = reply.content.config_records.get("hello")
    return admission.check_hello(name, str(record.get("json") if record else ""))
