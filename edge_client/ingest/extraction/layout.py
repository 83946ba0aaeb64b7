"""Which column of one file is a feature, a label, an address or a time."""

import difflib
import re
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from edge_client.ingest.datasets.catalogue import Match, recognise, vocabulary
from edge_client.ingest.datasets.description import Description, Role
from edge_client.ingest.extraction import guessing
from edge_client.ingest.formats.source import Source, column_key
from shared_models.config.read_options import ReadOptions
from shared_models.util.errors import InputError

_PATH_COLUMNS = {
    "@file": r"/(?P<name>[^/.]+)[^/]*$",
    "@folder": r"/(?P<name>[^/]+)/[^/]+$",
}
_NEVER_FEATURES: dict[Role, str] = {
    "source_address": "address",
    "destination_address": "address",
    "source_port": "source port",
    "time": "time",
    "start": "time",
    "end": "time",
}
LABEL = "label"
FEATURE_KINDS = (guessing.NUMBER, guessing.CATEGORY, guessing.BLANK)


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Columns go by the description's names; ``columns`` leads to the file's own."""

    description: Description
    columns: dict[str, str]
    kinds: dict[str, str]
    """One of FEATURE_KINDS for each column, or else why it is dropped."""
    guessed: frozenset[str]
    constants: dict[str, str]
    """Columns that come from the file's path."""
    roles: dict[Role, str]
    label: tuple[str, ...]
    flag: str | None

    def find(self, name: str) -> str | None:
        """The column that the user or a model calls ``name``."""
        return _find(name, self.columns, self.description)


def lay_out(source: Source, match: Match, options: ReadOptions) -> Layout:
    description = match.description
    constants = _path_columns(source.name, description, options.label)
    columns = {name: column for column, name in match.names.items()} | {c: c for c in constants}

    def first(candidates: tuple[str, ...]) -> str | None:
        return next(filter(None, (_find(name, columns, description) for name in candidates)), None)

    if match.own:
        _check_described(source.name, match.own, columns, description)
    roles = {role: name for role, names in description.roles.items() if (name := first(names))}
    label, flag = _label_columns(source.name, columns, description, options.label)
    if flag is None and not options.label and not (match.own and match.own.label):
        flag = first(description.flag)
    if flag and label == (flag,):
        label = ()

    kinds = dict.fromkeys(description.numbers, guessing.NUMBER)
    kinds |= dict.fromkeys(description.categories + description.cased_categories, guessing.CATEGORY)
    kinds |= {name: _NEVER_FEATURES[r] for r, name in roles.items() if r in _NEVER_FEATURES}
    kinds |= description.dropped_columns
    for candidate in (*description.label, *description.flag):
        for part in candidate.split(" + "):
            if (name := first((part,))) and name not in kinds:
                kinds[name] = guessing.SECOND_LABEL
    kinds |= dict.fromkeys(label or filter(None, [flag]), LABEL)
    kinds = {name: kind for name, kind in kinds.items() if name in columns}
    unknown = [name for name in columns if name not in kinds and name not in constants]
    for name in unknown:
        # An event log's other fields come and go with the events.
        kinds[name] = "not part of a flow" if description.only else _guess(source, columns[name])
    return Layout(
        description=description,
        columns=columns,
        kinds={name: kind for name, kind in kinds.items() if name not in constants},
        guessed=frozenset(unknown),
        constants=constants,
        roles=roles,
        label=label,
        flag=flag,
    )


def lay_out_for_scoring(source: Source, own: Description | None, options: ReadOptions) -> Layout:
    """The label columns that training needed may be absent."""
    try:
        return lay_out(source, recognise(source, own), options)
    except InputError:
        own = own and own.model_copy(update={"label": (), "flag": ()})
        return lay_out(source, recognise(source, own), options.model_copy(update={"label": None}))


def no_such_column(file: str, name: str, columns: dict[str, str], purpose: str) -> InputError:
    close = difflib.get_close_matches(name, columns, n=1)
    shown = ", ".join(map(repr, list(columns)[:8])) + (", ..." if len(columns) > 8 else "")
    hint = f"did you mean {close[0]!r}?" if close else f"it has {shown}"
    return InputError(f"{file}: no column {name!r} {purpose}; {hint}")


def _find(name: str, columns: dict[str, str], description: Description) -> str | None:
    if name in columns:
        return name
    key = column_key(name)
    for known, column in columns.items():
        if key and key in (column_key(known), column_key(column)):
            return known
    alias = vocabulary(description).get(key)
    return alias if alias in columns else None


def _guess(source: Source, column: str) -> str:
    sample = source.sample[column]
    original = re.sub(r"\.\d+$", "", column)
    if original != column and sample.equals(
        source.sample.get_column(original, default=pl.Series())
    ):
        return guessing.COPY
    return guessing.guess(column, sample, source.decimal)


def _path_columns(file: str, description: Description, label: str | None) -> dict[str, str]:
    path = Path(file).absolute().as_posix()
    constants: dict[str, str] = {}
    for pattern in reversed(description.from_path):
        if found := re.search(pattern, path, re.IGNORECASE):
            constants |= {f"path_{key}": text for key, text in found.groupdict().items() if text}
    if label in _PATH_COLUMNS and (found := re.search(_PATH_COLUMNS[label], path)):
        constants[label] = found["name"]
    return constants


def _label_columns(
    file: str, columns: dict[str, str], description: Description, asked: str | None
) -> tuple[tuple[str, ...], str | None]:
    """The columns that name the class, and the flag that goes with a label the user asked for."""
    usual: tuple[str, ...] = ()
    for candidate in reversed(description.label):
        parts = [_find(part, columns, description) for part in candidate.split(" + ")]
        if all(parts):
            usual = tuple(filter(None, parts))
    if asked is None:
        return usual, None
    name = _find(asked, columns, description)
    if name is None:
        raise no_such_column(file, asked, columns, "for --label")
    flags = (_find(flag, columns, description) for flag in description.flag)
    return (name,), next(filter(None, flags), None) if name in usual else None


def _check_described(
    file: str, own: Description, columns: dict[str, str], description: Description
) -> None:
    """A misspelt name would quietly leave a leaking column in, or the labels out."""
    choices: list[tuple[str, ...]] = [
        (name,) for name in (*own.features, *own.dropped_columns, *own.only)
    ]
    choices += [*own.roles.values(), *filter(None, [own.label, own.flag])]
    for names in choices:
        if not any(
            all(_find(part, columns, description) for part in name.split(" + ")) for name in names
        ) and not any(name in own.optional for name in names):
            raise no_such_column(file, names[0], columns, "as the description says")
