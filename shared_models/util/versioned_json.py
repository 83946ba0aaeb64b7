"""Parses stored JSON files, each of which records the version of its format."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from shared_models.util.errors import InputError

_Record = TypeVar("_Record", bound=BaseModel)


class DamagedError(InputError):
    """A stored file is corrupt. A file from a newer fedids raises a plain `InputError`."""


class _Versioned(BaseModel):
    format_version: int


def parse_stored(
    record_type: type[_Record], text: str | bytes, path: Path, *, skip_unknown: bool = False
) -> _Record:
    """Parse ``text``, which came from ``path``, and refuse a newer format than this code knows.

    ``record_type`` must have a ``format_version`` field whose default is the current version.
    """
    try:
        version = _Versioned.model_validate_json(text).format_version
        if version > record_type.model_fields["format_version"].default:
            raise InputError(f"{path} is from a newer fedids (format {version}); upgrade fedids")
        return record_type.model_validate_json(text, extra="ignore" if skip_unknown else None)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise DamagedError(f"{path} is damaged: {where} {problem['msg']}") from error
