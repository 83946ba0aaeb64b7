"""From a YAML file and overrides to checked settings, with one clear line for each mistake."""

import difflib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

import yaml
from pydantic import BaseModel, ValidationError

from shared_models.config.presets import overlay
from shared_models.util.errors import InputError

RUN_CONFIG_FILE = "config.yaml"
NODE_CONFIG_FILE = "node.yaml"
_LARGEST_FILE = 1 << 20
_Form = TypeVar("_Form", bound=BaseModel)


class _StrictLoader(yaml.SafeLoader):
    """Refuses aliases, which can expand without bound, and a key given twice."""

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError("aliases (*name) are not supported")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.YAMLError(f"line {key.start_mark.line + 1} repeats {key.value!r}")
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path, *, example: str | None = None) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"no such config file: {path}")
    if path.stat().st_size > _LARGEST_FILE:
        raise InputError(f"{path} is over 1 MB, so it is no config file; data goes after --data")
    values = _parse(path.read_bytes(), str(path))
    if not isinstance(values, dict | None):
        hint = f", such as `{example}`" if example else "; data goes after --data"
        raise InputError(f"{path} must hold `key: value` lines{hint}")
    return values or {}


def as_yaml(config: BaseModel) -> str:
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Nested values from texts such as ``train.learning_rate=0.01``."""
    layers = []
    for assignment in assignments:
        keys, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes key=value, not {assignment!r}")
        value = _parse(text, f"--set {keys}")
        for key in reversed(keys.strip().replace("-", "_").split(".")):
            value = {key: value}
        layers.append(value)
    return overlay(*layers)


def validate_config(form: type[_Form], values: Mapping[str, Any]) -> _Form:
    try:
        return form.model_validate(dict(values))
    except ValidationError as error:
        raise InputError(_explain(form, error)) from None


def differences(values: Mapping[str, Any], usual: Mapping[str, Any]) -> dict[str, Any]:
    """The nested values that are not the usual ones."""
    found = {}
    for key, value in values.items():
        if isinstance(value, Mapping) and isinstance(usual.get(key), Mapping):
            if inner := differences(value, usual[key]):
                found[key] = inner
        elif key not in usual or value != usual[key]:
            found[key] = value
    return found


def _parse(text: str | bytes, source: str) -> Any:
    try:
        return yaml.load(text, _StrictLoader)
    except RecursionError:
        raise InputError(f"{source} is nested too deeply") from None
    except (yaml.YAMLError, ValueError) as error:
        cause = str(error)
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
            cause = f"line {error.problem_mark.line + 1}: {error.problem}"
        raise InputError(f"{source} is not valid YAML: {' '.join(cause.split())}") from None


def _explain(form: type[BaseModel], error: ValidationError) -> str:
    # A misspelt key also makes the right one missing, and the misspelling is the better clue.
    problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    first = problems[0]
    key = _key(first["loc"])
    if first["type"] == "extra_forbidden":
        known = list(_keys(form, first["loc"]))
        last = str(first["loc"][-1])
        near = [name for name in known if name.rpartition(".")[2] == last]
        section = key.removesuffix(last)
        beside = [n.removeprefix(section) for n in known if section and n.startswith(section)]
        if section:  # a misspelling in its section is likelier than a key of another
            near = [
                section + n for n in difflib.get_close_matches(last.lower(), beside, 1, 0.8)
            ] or near
        if section and not near:
            near = [section + name for name in difflib.get_close_matches(last.lower(), beside, n=1)]
            if not near:
                return f"unknown setting {key!r}; {section[:-1]} has {', '.join(beside)}"
        near = near or difflib.get_close_matches(key.lower(), known, n=1)
        return f"unknown setting {key!r}" + (f"; did you mean {near[0]!r}?" if near else "")
    if first["type"] == "missing":
        return f"{key} is required"
    if first["type"] == "value_error":
        return (f"{key}: " if key else "") + str(first["ctx"]["error"])
    if not first["msg"].startswith("Input should "):
        return f"{key} is {first['input']!r:.60}: {first['msg'][:1].lower()}{first['msg'][1:]}"
    wanted = [p["msg"].removeprefix("Input should ") for p in problems if _key(p["loc"]) == key]
    return f"{key} is {first['input']!r:.60}, but should {' or '.join(wanted)}"


def _key(location: tuple[int | str, ...]) -> str:
    """pydantic also puts the members of a union, such as ``literal['auto']``, in a location."""
    return ".".join(
        str(part) for part in location if "[" not in str(part) and "constrained-" not in str(part)
    )


def _keys(form: type[BaseModel], location: tuple[int | str, ...]) -> Iterable[str]:
    """Every key. A mapping of sections by the user's own names has the one in ``location``."""
    for name, field in form.model_fields.items():
        yield name
        inside = location[1:] if location[:1] == (name,) else ()
        if get_origin(field.annotation) is dict:
            name, inside = f"{name}.{inside[0] if inside else 'NAME'}", inside[1:]
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from (f"{name}.{inner}" for inner in _keys(kind, inside))
