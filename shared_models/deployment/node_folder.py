"""A node's folder, as it is copied to its box. The node writes only under `state/`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from shared_models.config.files import NODE_CONFIG_FILE, read_yaml, validate_config
from shared_models.deployment.identity import Identity, Role, key_id
from shared_models.deployment.node_config import NodeConfig
from shared_models.model.folder import STATE_FOLDER
from shared_models.util.atomic import folder_lock
from shared_models.util.errors import InputError

KEY_FILE = "node.key"
CERTIFICATE_FILE = "node.crt"
AUTHORITY_FILE = "ca.crt"
_Config = TypeVar("_Config", bound=NodeConfig)


@dataclass(frozen=True, repr=False)
class Credentials:
    """What a node needs for mutual TLS: its key, its certificate and the CA's, all as PEM."""

    identity: Identity
    key: bytes
    certificate: bytes
    authority: bytes


class NodeFolder:
    def __init__(self, path: Path, role: Role | None = None) -> None:
        self.path = path.expanduser().absolute()
        self.state = self.path / STATE_FOLDER
        for name in (NODE_CONFIG_FILE, CERTIFICATE_FILE):
            if not (self.path / name).is_file():
                raise InputError(
                    f"{path} is not a node's folder, as it has no {name}; `fedids provision`"
                    " makes one for each node"
                )
        self.identity = Identity.of(self._read_certificate(CERTIFICATE_FILE))
        if role and role != self.identity.role:
            raise InputError(
                f"{path} is the folder of {self.identity.name}, whose role is not {role};"
                f" start it with `fedids {self.identity.role}`"
            )

    def config(self, config_type: type[_Config]) -> _Config:
        path = self.path / NODE_CONFIG_FILE
        values = read_yaml(path)
        if values.get("format_version", 1) != 1:
            raise InputError(f"{path} is from a newer fedids; upgrade fedids on this box")
        try:
            return validate_config(config_type, values)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def credentials(self) -> Credentials:
        """Read the credentials from disk and check them, as TLS would fail without saying why."""
        certificate = self._read_certificate(CERTIFICATE_FILE)
        identity = Identity.of(certificate)
        try:
            certificate.verify_directly_issued_by(self._read_certificate(AUTHORITY_FILE))
        except (ValueError, InvalidSignature):
            raise InputError(
                f"{self.path / AUTHORITY_FILE} is the wrong CA: it did not sign {CERTIFICATE_FILE};"
                " copy the node's whole folder again"
            ) from None
        key, chain, authority = map(self._read, (KEY_FILE, CERTIFICATE_FILE, AUTHORITY_FILE))
        try:
            key_matches = key_id(load_pem_private_key(key, None).public_key()) == identity.key
        except (ValueError, TypeError):
            key_matches = False
        if not key_matches:
            raise InputError(
                f"{self.path / KEY_FILE} is not the key of {CERTIFICATE_FILE}; copy the node's"
                f" whole folder again, or run `fedids provision` with --rekey {identity.name}"
            )
        if problem := identity.validity_problem():
            raise InputError(problem)
        return Credentials(identity, key, chain, authority)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Make sure that only one process runs from this folder.

        The lock on `state/` keeps other nodes out. The lock on the folder itself is for
        `is_running` to test, so that a test never keeps a starting node out.
        """
        self.state.mkdir(mode=0o700, exist_ok=True)
        with folder_lock(self.state) as is_acquired, folder_lock(self.path, wait=is_acquired):
            if not is_acquired:
                raise self.already_running_error()
            yield

    def already_running_error(self) -> InputError:
        return InputError(f"{self.identity.name} is already running from {self.path}")

    def is_running(self) -> bool:
        """Return whether a process holds this folder's `lock`."""
        with folder_lock(self.path, shared=True) as is_free:
            return not is_free

    def _read(self, name: str) -> bytes:
        try:
            return (self.path / name).read_bytes()
        except OSError as error:
            raise InputError(f"cannot read {self.path / name}: {error.strerror}") from error

    def _read_certificate(self, name: str) -> x509.Certificate:
        pem = self._read(name)
        try:
            return x509.load_pem_x509_certificate(pem)
        except ValueError:
            raise InputError(f"{self.path / name} is damaged; copy it again") from None
