"""Turns pydantic's validation errors into one line that names the setting and the fix."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import get_args, get_origin

from pydantic import BaseModel, ValidationError

_Location = tuple[int | str, ...]


def explain_error(config_type: type[BaseModel], error: ValidationError) -> str:
    # A misspelt key also makes the right one missing, and the misspelling is the better clue.
    problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    first = problems[0]
    key = _dotted_key(first["loc"])
    if first["type"] == "extra_forbidden":
        return f"unknown setting {key!r}{_suggest_key(config_type, first['loc'])}"
    if first["type"] == "missing":
        return f"{key} is required"
    if first["type"] == "value_error":
        return (f"{key}: " if key else "") + str(first["ctx"]["error"])
    if not first["msg"].startswith("Input should "):
        return f"{key} is {first['input']!r:.60}: {first['msg'][:1].lower()}{first['msg'][1:]}"
    expected = [
        problem["msg"].removeprefix("Input should ")
        for problem in problems
        if _dotted_key(problem["loc"]) == key
    ]
    return f"{key} is {first['input']!r:.60}, but should {' or '.join(expected)}"


def _suggest_key(config_type: type[BaseModel], location: _Location) -> str:
    """Return a hint at the key that was probably meant, or an empty string."""
    key, name = _dotted_key(location), str(location[-1])
    known = list(_all_keys(config_type, location))
    same_name = [other for other in known if other.rpartition(".")[2] == name]
    if section := key.removesuffix(name):
        siblings = [other.removeprefix(section) for other in known if other.startswith(section)]

        def similar(cutoff: float) -> list[str]:
            return [section + s for s in get_close_matches(name.lower(), siblings, 1, cutoff)]

        # A slight misspelling is likelier than a key that belongs in another section.
        if not (candidates := similar(0.8) or same_name or similar(0.6)):
            return f"; {section[:-1]} has {', '.join(siblings)}"
    else:
        candidates = same_name or get_close_matches(key.lower(), known, n=1)
    return f"; did you mean {candidates[0]!r}?" if candidates else ""


def _dotted_key(location: _Location) -> str:
    """Join a location's parts, without the union members that pydantic adds to it."""
    return ".".join(
        str(part) for part in location if "[" not in str(part) and "constrained-" not in str(part)
    )


def _all_keys(config_type: type[BaseModel], location: _Location) -> Iterable[str]:
    """Yield every dotted key. Where the user names the sections, ``location`` gives the name."""
    for name, field in config_type.model_fields.items():
        yield name
        inside = location[1:] if location[:1] == (name,) else ()
        if get_origin(field.annotation) is dict:
            name, inside = f"{name}.{inside[0] if inside else 'NAME'}", inside[1:]
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from (f"{name}.{inner}" for inner in _all_keys(kind, inside))
