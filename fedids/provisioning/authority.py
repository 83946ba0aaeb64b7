"""The folder `authority/`, which holds the CA and each node's current certificate.

It is never copied to a box. It holds no node's private key, since renewing a certificate needs only
the public key.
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

REVOKED_FOLDER = "revoked"
_RENEWAL_SHARE = 1 / 3
"""A certificate is renewed once no more than this share of its lifetime is left."""
_KEY, _CERTIFICATE = "ca.key", "ca.crt"


@dataclass(frozen=True)
class IssuedCertificate:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey | None = None
    """The private key, if it has just been made."""
    action: str | None = None
    """`added`, `re-keyed` or `renewed`, or None if the certificate is unchanged."""

    @property
    def identity(self) -> Identity:
        return Identity.of(self.certificate)


class Authority:
    """Opens the CA in a folder, and creates it if the folder is new."""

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
        self.certificate = _read_certificate(folder / _CERTIFICATE)
        if key.public_key() != self.certificate.public_key():
            raise InputError(f"{folder / _KEY} is not the key of {_CERTIFICATE}; restore both")
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        self._signer = Signer(key, self.certificate)

    def names(self) -> set[str]:
        return {path.stem for path in self._issued.glob("*.crt")}

    def certify(
        self, name: str, role: Role, days: int, *, renew: bool, rekey: bool
    ) -> IssuedCertificate:
        """Return the node's certificate, which is new if the node needs or asks for one."""
        path = self._issued / f"{name}.crt"
        old = _read_certificate(path) if path.exists() else None
        if old is None or rekey or Identity.of(old).role != role:
            key = new_key()
            certificate = self._signer.issue(name, role, key.public_key(), days)
            return IssuedCertificate(certificate, key, "added" if old is None else "re-keyed")
        left = old.not_valid_after_utc - datetime.now(UTC)
        if not renew and left > timedelta(days) * _RENEWAL_SHARE:
            return IssuedCertificate(old)
        public = old.public_key()
        assert isinstance(public, ec.EllipticCurvePublicKey)
        return IssuedCertificate(self._signer.issue(name, role, public, days), action="renewed")

    def certify_superlink(self, gateway: str, host: str, *, rekey: bool) -> IssuedCertificate:
        path = self._issued / f"{gateway}.superlink"
        if path.exists() and not rekey and is_valid_for(old := _read_certificate(path), host):
            return IssuedCertificate(old)
        new = Signer.new_superlink(gateway, host)
        return IssuedCertificate(new.certificate, new.key, "added")

    def record(self, issued: IssuedCertificate) -> None:
        """Store a certificate. Write the node's folder first, so that a crash loses no key."""
        if issued.action:
            suffix = "superlink" if issued.identity.role == "superlink" else "crt"
            path = self._issued / f"{issued.identity.name}.{suffix}"
            write_atomically(path, certificate_pem(issued.certificate))

    def revoke(self, name: str, node_folder: Path) -> None:
        """Forget a node's certificate. Its folder is archived, as it may hold models."""
        path = self._issued / f"{name}.crt"
        if node_folder.exists():
            key = Identity.of(_read_certificate(path)).key
            archive = self._folder / REVOKED_FOLDER / f"{name}-{key[:8]}"
            archive.parent.mkdir(exist_ok=True)
            node_folder.rename(archive)
        (self._issued / f"{name}.superlink").unlink(missing_ok=True)
        path.unlink()


def _read_certificate(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the certificate {path}; restore it") from error
