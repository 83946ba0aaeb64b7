"""Decides who may join a parent, after TLS has verified the child's certificate against the CA."""

from dataclasses import dataclass

from pydantic import ValidationError

from shared_models.deployment.children import Children
from shared_models.deployment.identity import Identity
from shared_models.deployment.link.frames import VERSION, Hello, HelloVersion
from shared_models.federation.flower import Message
from shared_models.flows.table import Schema

_MAX_FEATURES_NAMED = 5


class RefusedError(Exception):
    """A child may not join. The message is sent to the child, and says what to do."""


@dataclass
class Admission:
    """The checks that the node named ``parent`` makes of each child that connects."""

    parent: str
    children: Children
    features: str
    schema: Schema | None = None
    """The columns that an edge needs for the current run, if there is one."""

    def check_identity(self, child: Identity) -> None:
        if child.role != self.children.role:
            raise RefusedError(
                f"{self.parent} takes only {self.children.role}s, and the certificate of"
                f" {child.name} has the role {child.role}"
            )
        if self.children.key_of(child.name) != child.key:
            raise RefusedError(
                f"{child.name} is revoked, or is not a child of {self.parent}; if it should be, run"
                f" `fedids provision` again and copy the folders of both to their boxes"
            )

    def check_hello(self, name: str, text: bytes | str) -> Hello:
        """Parse a child's `Hello`, and check that its version and features fit this parent's."""
        try:
            version = HelloVersion.model_validate_json(text).version
            if _minor_version(version) != _minor_version(VERSION):
                raise RefusedError(
                    f"version mismatch: {name} runs fedids {version} and {self.parent} runs"
                    f" {VERSION}; install the same {_minor_version(VERSION)}.x on both"
                )
            hello = Hello.model_validate_json(text)
        except ValidationError:
            raise RefusedError(f"{name} sent a hello message that cannot be read") from None
        if hello.features != self.features:
            raise RefusedError(
                f"{name} has {hello.features} features and {self.parent} has {self.features};"
                " copy the newest folders of both to their boxes, and restart them"
            )
        needed = self.schema.numeric + self.schema.categorical if self.schema else ()
        # An edge that has no flows yet reports no columns, and may join.
        if hello.columns and (missing := sorted(set(needed) - set(hello.columns))):
            more = ", ..." if len(missing) > _MAX_FEATURES_NAMED else ""
            raise RefusedError(
                f"the flows of {name} lack features of the run under way"
                f" ({', '.join(missing[:_MAX_FEATURES_NAMED])}{more}); give it the same kind of"
                " files as the other edges, or train with `features: portable`"
            )
        return hello

    def check_hello_reply(self, name: str, reply: Message) -> Hello:
        """Check the `Hello` of a stock SuperNode, which sends it as the reply to a query."""
        if reply.has_error():
            raise RefusedError(f"{name}: {reply.error.reason}")
        record = reply.content.config_records.get("hello")
        return self.check_hello(name, str(record.get("json") if record else ""))


def _minor_version(version: str) -> str:
    return ".".join(version.split(".")[:2])
