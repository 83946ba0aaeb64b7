"""Who may join a parent, once TLS has shown that the federation's CA signed their certificate."""

from dataclasses import dataclass

from pydantic import ValidationError

from shared_models.deployment.children import Children
from shared_models.deployment.identity import Identity
from shared_models.deployment.link.frames import VERSION, Greeting, Hello
from shared_models.flows.table import Schema

_FEATURES_NAMED = 5


class RefusedError(Exception):
    """Its text goes to the child, and says what to do."""


@dataclass
class Admission:
    parent: str
    children: Children
    features: str
    schema: Schema | None = None
    """What the run under way needs of an edge."""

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
        try:
            theirs = Greeting.model_validate_json(text).version
            if _series(theirs) != _series(VERSION):
                raise RefusedError(
                    f"version mismatch: {name} runs fedids {theirs} and {self.parent} runs"
                    f" {VERSION}; install the same {_series(VERSION)}.x on both"
                )
            hello = Hello.model_validate_json(text)
        except ValidationError:
            raise RefusedError(f"{name} sent a greeting that cannot be read") from None
        if hello.features != self.features:
            raise RefusedError(
                f"{name} has {hello.features} features and {self.parent} has {self.features};"
                " copy the newest folders of both to their boxes, and restart them"
            )
        needed = self.schema.numeric + self.schema.categorical if self.schema else ()
        # An edge with no flows yet has no columns, and answers for no rows.
        if hello.columns and (missing := sorted(set(needed) - set(hello.columns))):
            more = ", ..." if len(missing) > _FEATURES_NAMED else ""
            raise RefusedError(
                f"the flows of {name} lack features of the run under way"
                f" ({', '.join(missing[:_FEATURES_NAMED])}{more}); give it the same kind of files"
                " as the other edges, or train with `features: portable`"
            )
        return hello


def _series(version: str) -> str:
    return ".".join(version.split(".")[:2])
