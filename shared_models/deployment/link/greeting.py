"""A stock SuperNode's answer to its parent's request for a greeting."""

from shared_models.deployment.link.admission import Admission, RefusedError
from shared_models.deployment.link.frames import Hello
from shared_models.federation.flower import Message


def check_greeting(admission: Admission, name: str, reply: Message) -> Hello:
    if reply.has_error():
        raise RefusedError(f"{name}: {reply.error.reason}")
    record = reply.content.config_records.get("hello")
    return admission.check_hello(name, str(record.get("json") if record else ""))
