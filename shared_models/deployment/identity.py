"""A node's identity, which comes from its certificate and from nowhere else."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, Self

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from cryptography.x509.oid import NameOID

Role = Literal["cloud", "gateway", "edge"]


@dataclass(frozen=True)
class Identity:
    name: str
    role: str
    key: str
    valid_from: datetime
    valid_until: datetime

    @classmethod
    def of(cls, certificate: x509.Certificate) -> Self:
        fields = {field.oid: str(field.value) for field in certificate.subject}
        return cls(
            name=fields.get(NameOID.COMMON_NAME, ""),
            role=fields.get(NameOID.ORGANIZATIONAL_UNIT_NAME, ""),
            key=key_id(certificate.public_key()),
            valid_from=certificate.not_valid_before_utc,
            valid_until=certificate.not_valid_after_utc,
        )

    def validity_problem(self) -> str | None:
        """Return why the certificate is not valid now and how to fix it, or None if it is valid."""
        now = datetime.now(UTC)
        if now > self.valid_until:
            return (
                f"the certificate of {self.name} expired on {self.valid_until:%Y-%m-%d};"
                " run `fedids provision` again, and copy its folder to that box"
            )
        if now < self.valid_from:
            return (
                f"the certificate of {self.name} is valid from {self.valid_from:%Y-%m-%d},"
                f" and the clock here says {now:%Y-%m-%d}; set the clock"
            )
        return None


def key_id(key: PublicKeyTypes) -> str:
    """Return a public key's fingerprint.

    Parents and children list each other by it, so renewing a certificate affects no other node.
    """
    encoded = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(encoded).hexdigest()[:32]


def tls_name(key: str) -> str:
    """Return the host name in the certificate of the parent with this key id.

    A child that asks TLS to verify this name pins the parent's key, whatever its address is.
    """
    return f"{key}.fedids.invalid"
