"""An operator's labelling rules, which give a label to the flows of some hosts in some period."""

import ipaddress
import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, field_validator, model_validator

from edge_client.ingest.extraction.cells import factorize
from shared_models.config.files import read_yaml, validate_config
from shared_models.config.settings import Section
from shared_models.util.errors import InputError

Network = ipaddress.IPv4Network | ipaddress.IPv6Network
Address = ipaddress.IPv4Address | ipaddress.IPv6Address
_MAX_RULES = 1000
_HARMLESS_CATEGORIES = (
    "Not Suspicious Traffic",
    "Unknown Traffic",
    "Generic Protocol Command Decode",
    "Misc activity",
)


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _parse_networks(value: Any) -> list[Network]:
    try:
        return [ipaddress.ip_network(str(one).strip(), strict=False) for one in _as_list(value)]
    except ValueError as error:
        raise ValueError(f"{error}; write it as 192.0.2.7 or 192.0.2.0/24") from None


Hosts = Annotated[tuple[Network, ...], BeforeValidator(_parse_networks), Field(min_length=1)]
Ports = Annotated[
    tuple[Annotated[int, Field(ge=0, le=65_535)], ...],
    BeforeValidator(_as_list),
    Field(min_length=1),
]


class Rule(Section):
    label: Annotated[str, Field(min_length=1, max_length=100)]
    """The label to give: `benign`, or the name of an attack."""
    hosts: Hosts | None = None
    """Match flows that have one of these addresses or networks at either end."""
    sources: Hosts | None = None
    """Match flows that come from one of these addresses or networks."""
    destinations: Hosts | None = None
    """Match flows that go to one of these addresses or networks."""
    ports: Ports | None = None
    """Match flows that go to one of these ports."""
    start: datetime | None = Field(None, alias="from")
    """Match flows that start at or after this time."""
    until: datetime | None = None
    """Match flows that start before this time. A date without a time includes that day."""

    @field_validator("start", "until", mode="before")
    @classmethod
    def _parse_time(cls, value: Any, info: Any) -> Any:
        if isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\d", value):
            value = date.fromisoformat(value)
        if type(value) is date:
            return datetime.combine(value + timedelta(days=info.field_name == "until"), time())
        if value is None or isinstance(value, datetime):
            return value
        try:
            return datetime.fromisoformat(str(value))
        except ValueError:
            raise ValueError("write it as 2026-03-31 or 2026-03-31 14:30") from None


class RuleSet(Section):
    rules: Annotated[tuple[Rule, ...], Field(max_length=_MAX_RULES)] = ()
    """The list of rules. If several attack rules match a flow, the first one wins."""
    timezone: ZoneInfo | None = None
    """The zone of times that do not state their own, such as `UTC` or `Europe/Berlin`."""
    ignore_signatures: tuple[int, ...] = ()
    """Suricata alerts with these signature ids label no flow."""
    ignore_categories: tuple[str, ...] = _HARMLESS_CATEGORIES
    """Suricata alerts in these categories label no flow."""

    @model_validator(mode="after")
    def _check_periods(self) -> Self:
        for number, rule in enumerate(self.rules, start=1):
            moments = filter(None, (rule.start, rule.until))
            if self.timezone is None and any(moment.tzinfo is None for moment in moments):
                raise ValueError(
                    f"rule {number} has a time without a zone; add a line such as `timezone: UTC`"
                )
            start, until = self.period(rule)
            if start >= until:
                raise ValueError(f"rule {number} ends before it begins")
        return self

    @classmethod
    def read(cls, path: Path | None) -> Self:
        values = (
            read_yaml(path, example="rules: [{label: benign, hosts: 192.0.2.0/24}]") if path else {}
        )
        where = ""
        try:
            rules = values.get("rules")
            for number, rule in enumerate(rules if isinstance(rules, list) else (), start=1):
                where = f", rule {number}"
                validate_config(Rule, rule if isinstance(rule, dict) else {})
            where = ""
            return validate_config(cls, values)
        except InputError as error:
            raise InputError(f"{path}{where}: {error}") from None

    def period(self, rule: Rule) -> tuple[float, float]:
        """Return the rule's start and end in seconds since the epoch, infinite where open."""

        def seconds(moment: datetime | None, otherwise: float) -> float:
            return (
                moment.replace(tzinfo=moment.tzinfo or self.timezone).timestamp()
                if moment
                else otherwise
            )

        return seconds(rule.start, -np.inf), seconds(rule.until, np.inf)

    def matches(self, flows: pl.DataFrame, starts: NDArray[np.float64]) -> list[NDArray[np.bool_]]:
        """For each rule, mark the flows that it matches. ``flows`` comes from `endpoints`."""
        source, destination = _AddressColumn(flows["src_ip"]), _AddressColumn(flows["dest_ip"])
        found = []
        for rule in self.rules:
            fits = np.ones(len(flows), np.bool_)
            if rule.start or rule.until:
                start, until = self.period(rule)
                fits &= (starts >= start) & (starts < until)
            if rule.hosts:
                fits &= source.within(rule.hosts) | destination.within(rule.hosts)
            if rule.sources:
                fits &= source.within(rule.sources)
            if rule.destinations:
                fits &= destination.within(rule.destinations)
            if rule.ports:
                fits &= np.isin(flows["dest_port"].fill_null(-1).to_numpy(), rule.ports)
            found.append(fits)
        return found


def address_of(text: str) -> Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(text.strip())
    return None


class _AddressColumn:
    def __init__(self, column: pl.Series) -> None:
        self._codes, texts = factorize(column)
        self._addresses = list(map(address_of, texts))

    def within(self, networks: tuple[Network, ...]) -> NDArray[np.bool_]:
        inside = [a is not None and any(a in n for n in networks) for a in self._addresses]
        return np.array(inside, np.bool_)[self._codes]
