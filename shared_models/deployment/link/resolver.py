"""Resolves host names with the system's resolver. gRPC's own skips NSS, and with it mDNS."""

import socket
from urllib.parse import quote

from shared_models.util.addresses import join_address, split_address
from shared_models.util.errors import InputError


def resolve(address: str) -> list[tuple[str, int]]:
    """Return each IP address of `host:port` with the port, in the system's order of preference."""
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


def grpc_target(endpoints: list[tuple[str, int]]) -> str:
    """Return a gRPC target that tries every endpoint.

    A target has only one address family, so IPv4 addresses are mapped to IPv6.
    """
    mapped = (join_address(ip if ":" in ip else f"::ffff:{ip}", port) for ip, port in endpoints)
    return "ipv6:" + quote(",".join(mapped), safe="[]:,")
