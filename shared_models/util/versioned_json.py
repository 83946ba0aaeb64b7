"""Reading the JSON of a stored format, each of which carries its version."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from shared_models.util.errors import InputError

_Format = TypeVar("_Format", bound=BaseModel)


class DamagedError(InputError):
    """A stored file is not as it was written. One from a newer fedids is not damaged."""


class _Versioned(BaseModel):
    format_version: int


def parse_stored(
    form: type[_Format], text: str | bytes, path: Path, *, skip_unknown: bool = False
) -> _Format:
    """``form`` has a ``format_version`` field, whose default is the version that we write."""
    try:
        version = _Versioned.model_validate_json(text).format_version
        if version > form.model_fields["format_version"].default:
            raise InputError(f"{path} is from a newer fedids (format {version}); upgrade fedids")
        return form.model_validate_json(text, extra="ignore" if skip_unknown else None)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise DamagedError(f"{path} is damaged: {where} {problem['msg']}") from error
