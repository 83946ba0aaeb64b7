"""Explains why a parent cannot be reached.

gRPC reports the same status for every cause, so this module makes a TLS connection of its own.
"""

import socket
import ssl

from shared_models.deployment.identity import tls_name
from shared_models.deployment.node_config import Parent
from shared_models.deployment.node_folder import CERTIFICATE_FILE, KEY_FILE, NodeFolder

_TIMEOUT_SECONDS = 5
# OpenSSL's X509_V_ERR codes.
_NOT_YET_VALID, _EXPIRED, _WRONG_PURPOSE, _HOSTNAME_MISMATCH = 9, 10, 26, 62


def diagnose(
    folder: NodeFolder, parent: Parent, endpoints: list[tuple[str, int]], authority: bytes
) -> str:
    """Try to connect to the parent, and return a message with the cause and the fix."""
    where = f"{parent.name} at {parent.address}"
    try:
        context = ssl.create_default_context(cadata=authority.decode())
        context.load_cert_chain(folder.path / CERTIFICATE_FILE, folder.path / KEY_FILE)
        context.set_alpn_protocols(["h2"])
        with (
            _connect(endpoints) as plain,
            context.wrap_socket(plain, server_hostname=tls_name(parent.key)) as secure,
        ):
            # In TLS 1.3 a client learns only now that its own certificate was refused.
            if not secure.recv(1):
                raise ssl.SSLEOFError
    except ConnectionRefusedError:
        return f"the port of {where} is closed; start {parent.name}, or correct its address"
    except ssl.SSLCertVerificationError as error:
        return _explain_certificate_error(error.verify_code, parent.name, where)
    except ssl.SSLError:
        return (
            f"{where} broke off TLS; check the clocks of both boxes, and that the address"
            " leads to fedids with no proxy that ends TLS"
        )
    except OSError as error:
        return (
            f"no answer from {where} ({error.strerror or 'timed out'});"
            " check the network, and that the firewall lets this port through"
        )
    return f"the connection to {where} was lost"


def _connect(endpoints: list[tuple[str, int]]) -> socket.socket:
    """Connect to the first endpoint that answers. If none does, prefer a refusal to a timeout."""
    errors = []
    for endpoint in endpoints:
        try:
            return socket.create_connection(endpoint, _TIMEOUT_SECONDS)
        except OSError as error:
            errors.append(error)
    raise max(errors, key=lambda error: isinstance(error, ConnectionRefusedError))


def _explain_certificate_error(code: int, name: str, where: str) -> str:
    if code == _EXPIRED:
        return (
            f"the certificate of {where} has expired; run `fedids provision` again,"
            f" copy the folder of {name} to its box, and restart it"
        )
    if code == _NOT_YET_VALID:
        return f"the certificate of {where} is not valid yet; set this box's clock"
    if code in (_WRONG_PURPOSE, _HOSTNAME_MISMATCH):
        return (
            f"the node that answers for {where} has another key; correct the address,"
            " or copy the newest folders of both nodes to their boxes"
        )
    return (
        f"wrong CA: the certificate of {where} is from another federation;"
        " give both boxes folders from the same `fedids provision --out`"
    )
