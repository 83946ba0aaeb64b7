"""Host names, resolved as the system does. gRPC's own resolver skips NSS, and so mDNS."""

import socket
from urllib.parse import quote

from shared_models.util.addresses import split_address
from shared_models.util.errors import InputError


def resolve(address: str) -> list[tuple[str, int]]:
    """Every IP address of `host:port`, with the port, in the system's order of preference."""
    host, port = split_address(address)
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == socket.EAI_AGAIN:
            raise InputError(
                f"cannot look up the host name {host}, as no name server answers;"
                " check this box's network and DNS"
            ) from None
        raise InputError(
            f"the host name {host} is not known; correct it, or check it with `getent hosts`"
        ) from None
    numeric = socket.NI_NUMERICHOST | socket.NI_NUMERICSERV  # keeps a link-local address's scope
    hosts = (socket.getnameinfo(entry[4], numeric)[0] for entry in found)
    return [(ip, port) for ip in dict.fromkeys(hosts)]


def as_text(ip: str, port: int) -> str:
    return f"[{ip}]:{port}" if ":" in ip else f"{ip}:{port}"


def grpc_target(endpoints: list[tuple[str, int]]) -> str:
    """gRPC tries them all. A target has one family, so IPv4 goes in its IPv6 form."""
    mapped = (as_text(ip if ":" in ip else f"::ffff:{ip}", port) for ip, port in endpoints)
    return "ipv6:" + quote(",".join(mapped), safe="[]:,")
