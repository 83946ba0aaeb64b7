"""Recognising a data set from a file's columns."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import polars as pl

from edge_client.ingest.datasets.description import Description, load_description
from edge_client.ingest.formats.source import Source, column_key
from shared_models.util.errors import InputError

ANY_TABLE = "table"

_FEWEST_FEATURES = 5
_SHARE_MATCHED = 0.6


@dataclass(frozen=True)
class Match:
    description: Description
    names: dict[str, str]
    """The description's name for each of the file's columns, or else the file's own."""
    recognised: bool
    own: Description | None = None
    """The user's part of the description."""


@cache
def catalogue() -> dict[str, Description]:
    """Every built-in description, complete with what it extends. Parents come first."""
    given = {p.stem: load_description(p) for p in sorted(Path(__file__).parent.glob("*.yaml"))}
    complete = {ANY_TABLE: given[ANY_TABLE]}

    def resolve(stem: str) -> Description:
        if stem not in complete:
            complete[stem] = given[stem].over(resolve(given[stem].extends or ANY_TABLE))
        return complete[stem]

    for stem in given:
        resolve(stem)
    return complete


def recognise(source: Source, own: Description | None = None) -> Match:
    """The best description for the file, with the user's ``own`` laid over it."""
    columns = source.columns
    if own and own.columns and not source.has_header:
        if len(own.columns) != len(columns):
            raise InputError(
                f"{source.name}: rows have {len(columns)} fields, and the description's "
                f"columns name {len(own.columns)}"
            )
        columns = own.columns
    if own and own.extends:
        if own.extends not in catalogue():
            raise InputError(
                f"the description extends {own.extends!r}, which is none of: "
                + ", ".join(sorted(catalogue()))
            )
        found: Description | None = catalogue()[own.extends]
    elif source.has_header or columns != source.columns:
        found = _by_names(source, _renamed(columns, own) if own else columns)
    else:
        found = _by_position(source)
    if found and not source.has_header and columns == source.columns:
        columns = (*found.columns, *columns[len(found.columns) :])[: len(columns)]
    description = found or catalogue()[ANY_TABLE]
    if own:
        kept = {"partitions": description.partitions}
        description = own.over(description).model_copy(update=kept)
    names = dict(zip(source.columns, _renamed(columns, description), strict=True))
    if source.omits_empty_columns:
        names |= {name: name for name in description.optional if name not in names.values()}
    return Match(description, names, found is not None, own)


def vocabulary(description: Description) -> dict[str, str]:
    """The description's name for the key of every column that it knows."""
    names = (*description.features, *description.dropped_columns)
    return {
        column_key(alias): name for name, others in description.aliases.items() for alias in others
    } | {column_key(name): name for name in names}


def _renamed(columns: tuple[str, ...], description: Description) -> tuple[str, ...]:
    known = vocabulary(description)
    names: dict[str, None] = {}
    for column in columns:
        name = known.get(column_key(column), column)
        # Where two columns claim one name, the one that has it already keeps it.
        name = column if name != column and (name in names or name in columns) else name
        names[name] = None
    return tuple(names)


def _by_names(source: Source, columns: tuple[str, ...]) -> Description | None:
    keys = {column_key(column) for column in columns}
    best, best_score = None, (0, 0, 0)
    for place, description in enumerate(catalogue().values()):
        signed = not keys.isdisjoint(map(column_key, description.signature))
        if description.signature and not signed:
            continue
        known = vocabulary(description)
        matched = {known[key] for key in keys if key in known}
        features = matched.intersection(description.features)
        enough = len(features) >= _FEWEST_FEATURES and (
            len(matched) >= _SHARE_MATCHED * len(columns)
            or len(features) >= _SHARE_MATCHED * len(description.features)
        )
        # An event log may show no flow in its first lines.
        awaited = source.omits_empty_columns and signed and bool(description.only)
        labels = keys.intersection(map(column_key, (*description.label, *description.flag)))
        # On a tie an edition wins over its parent only by its signature.
        score = (len(matched), len(labels), place if signed else -place)
        if (enough or awaited) and score > best_score:
            best, best_score = description, score
    return best


def _by_position(source: Source) -> Description | None:
    """A file without a header must have the numbers and words in the right places."""
    width = len(source.columns)
    numeric = [_mostly_numbers(column) for column in source.sample]
    fitting = []
    for description in catalogue().values():
        columns = _renamed(description.columns, description)
        # A copy may lack the labels at the end.
        if width > len(columns) or set(columns[width:]) & set(description.features):
            continue
        kinds = list(zip(columns, numeric, strict=False))
        numbers = all(is_number is not False for n, is_number in kinds if n in description.numbers)
        words = any(is_number is False for n, is_number in kinds if n in description.categories)
        if numbers and words:
            fitting.append(description)
    return min(fitting, key=lambda description: len(description.columns), default=None)


def _mostly_numbers(column: pl.Series) -> bool | None:
    cells = column.str.strip_chars().drop_nulls()
    cells = cells.filter(cells != "")
    return 2 * cells.str.contains(r"^[-+.,]?\d").sum() > len(cells) if len(cells) else None
