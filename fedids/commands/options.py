"""Options that several commands share."""

import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any

import typer

from shared_models.util.errors import InputError


def option(help: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


# Values are checked by the typed config, so that a flag and a YAML key fail with the same words.
Data = Annotated[list[str] | None, option("A file, folder or glob. May repeat.", "PATH")]
Label = Annotated[str | None, option("The label column of an unknown table.", "COLUMN")]
Benign = Annotated[list[str] | None, option("A label that is benign. May repeat.", "VALUE")]
Description = Annotated[Path | None, option("Your own description of the data set.", "YAML")]
Rules = Annotated[Path | None, option("Rules that label flows by host and time.", "YAML")]
Alerts = Annotated[
    list[str] | None, option("Suricata alerts that label flows. May repeat.", "PATH")
]
Features = Annotated[str | None, option("native (default) or portable.", "SET")]
MaxRows = Annotated[int | None, option("Use a seeded sample of this many rows.", "N")]
Device = Annotated[str | None, option("auto (default), cpu or cuda.", "KIND")]
Assignments = Annotated[list[str] | None, option("Any config key.", "KEY=VALUE", "--set")]
AsJson = Annotated[bool, option("Print JSON.", None, "--json")]


def given(context: typer.Context, *handled: str) -> dict[str, Any]:
    """The options that the user gave, as config keys."""
    from shared_models.config.files import parse_assignments
    from shared_models.config.presets import overlay

    flags = {
        name: value
        for name, value in context.params.items()
        if name not in (*handled, "assignments") and value not in (None, (), [])
    }
    assigned = parse_assignments(context.params["assignments"] or ())
    if clash := assigned.keys() & {*handled, "progress"}:
        raise InputError(f"unknown setting {clash.pop()!r}")
    return overlay(assigned, flags)


def with_options_of(other: Callable[..., None], *, but: Collection[str]) -> Callable[[Any], Any]:
    """Gives a command that ends in ``**kwargs`` the options of another, after its own."""

    def extend(command: Any) -> Any:
        *own, _ = inspect.signature(command).parameters.values()
        taken = {*but, *(parameter.name for parameter in own)}
        further = [p for p in inspect.signature(other).parameters.values() if p.name not in taken]
        command.__signature__ = inspect.Signature([*own, *further])
        command.__annotations__ = other.__annotations__ | command.__annotations__
        return command

    return extend
