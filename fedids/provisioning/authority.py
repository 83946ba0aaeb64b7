"""The folder `authority/`: the CA, and the certificate in force for each node. It goes to no box.

A node's key is written only to the node's folder. Renewal needs just the public half.
"""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from fedids.provisioning.certificates import (
    Signer,
    certificate_pem,
    is_valid_for,
    key_pem,
    new_key,
)
from shared_models.deployment.identity import Identity, Role
from shared_models.util.atomic import write_atomically
from shared_models.util.errors import InputError

_RENEW_IN_LAST = 1 / 3
"""Of a certificate's life."""
_KEY, _CERTIFICATE = "ca.key", "ca.crt"


@dataclass(frozen=True)
class Issued:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey | None = None
    """Only if it is new."""
    action: str | None = None

    @property
    def identity(self) -> Identity:
        return Identity.of(self.certificate)


class Authority:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._issued = folder / "issued"
        folder.mkdir(mode=0o700, exist_ok=True)
        self._issued.mkdir(exist_ok=True)
        if not (folder / _CERTIFICATE).exists() and not self.names():
            new = Signer.new_authority()
            write_atomically(folder / _KEY, key_pem(new.key), private=True)
            write_atomically(folder / _CERTIFICATE, certificate_pem(new.certificate))
        try:
            key = load_pem_private_key((folder / _KEY).read_bytes(), None)
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"cannot read the CA's key {folder / _KEY}; restore it") from error
        self.certificate = _read(folder / _CERTIFICATE)
        if key.public_key() != self.certificate.public_key():
            raise InputError(f"{folder / _KEY} is not the key of {_CERTIFICATE}; restore both")
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        self._signer = Signer(key, self.certificate)

    def names(self) -> set[str]:
        return {path.stem for path in self._issued.glob("*.crt")}

    def certify(self, name: str, role: Role, days: int, *, renew: bool, rekey: bool) -> Issued:
        """The node's certificate: the one that it has, unless there is a reason for another."""
        path = self._issued / f"{name}.crt"
        old = _read(path) if path.exists() else None
        if old is None or rekey or Identity.of(old).role != role:
            key = new_key()
            certificate = self._signer.issue(name, role, key.public_key(), days)
            return Issued(certificate, key, "added" if old is None else "re-keyed")
        left = old.not_valid_after_utc - datetime.now(UTC)
        if not renew and left > timedelta(days) * _RENEW_IN_LAST:
            return Issued(old)
        public = old.public_key()
        assert isinstance(public, ec.EllipticCurvePublicKey)
        return Issued(self._signer.issue(name, role, public, days), action="renewed")

    def certify_superlink(self, gateway: str, host: str, *, rekey: bool) -> Issued:
        path = self._issued / f"{gateway}.superlink"
        if path.exists() and not rekey and is_valid_for(old := _read(path), host):
            return Issued(old)
        new = Signer.new_superlink(gateway, host)
        return Issued(new.certificate, new.key, "added")

    def record(self, issued: Issued) -> None:
        """After the node's folder is written, so that a stop in between loses no key."""
        if issued.action:
            suffix = "superlink" if issued.identity.role == "superlink" else "crt"
            path = self._issued / f"{issued.identity.name}.{suffix}"
            write_atomically(path, certificate_pem(issued.certificate))

    def revoke(self, name: str, node_folder: Path) -> None:
        """The node's folder is put aside, as it may hold models."""
        path = self._issued / f"{name}.crt"
        if node_folder.exists():
            aside = self._folder / "revoked" / f"{name}-{Identity.of(_read(path)).key[:8]}"
            aside.parent.mkdir(exist_ok=True)
            node_folder.rename(aside)
        (self._issued / f"{name}.superlink").unlink(missing_ok=True)
        path.unlink()


def _read(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the certificate {path}; restore it") from error
