"""Parses and formats network addresses of the form `host:port`."""

import re
from typing import Annotated

from pydantic import AfterValidator

_ADDRESS = re.compile(r"([A-Za-z0-9][A-Za-z0-9._-]*|\[[0-9A-Fa-f:.]+\]):(\d{1,5})")


def split_address(address: str) -> tuple[str, int]:
    """Return the host and the port. An IPv6 host loses its brackets."""
    match = _ADDRESS.fullmatch(address)
    if not match or not 0 < int(match[2]) < 1 << 16:
        raise ValueError(f"{address!r} is not host:port, such as 192.0.2.1:7443")
    return match[1].strip("[]"), int(match[2])


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _validate_address(address: str) -> str:
    split_address(address)
    return address


Address = Annotated[str, AfterValidator(_validate_address)]
