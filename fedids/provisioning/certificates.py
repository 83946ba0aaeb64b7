"""Creates and encodes keys and X.509 certificates."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from shared_models.deployment.identity import Role, key_id, tls_name

_AUTHORITY_DAYS = 30 * 365
_CLOCK_SLACK = timedelta(days=1)
_KEY_USAGES = {
    "cloud": [ExtendedKeyUsageOID.SERVER_AUTH],
    "gateway": [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH],
    "edge": [ExtendedKeyUsageOID.CLIENT_AUTH],
}


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_pem(
    key: PrivateKeyTypes,
    key_format: serialization.PrivateFormat = serialization.PrivateFormat.PKCS8,
) -> bytes:
    return key.private_bytes(serialization.Encoding.PEM, key_format, serialization.NoEncryption())


def as_openssh(pem: bytes) -> bytes:
    """Convert a private key to OpenSSH's format, the only one that a SuperNode reads."""
    key = serialization.load_pem_private_key(pem, None)
    return key_pem(key, serialization.PrivateFormat.OpenSSH)


def certificate_pem(certificate: x509.Certificate) -> bytes:
    return certificate.public_bytes(serialization.Encoding.PEM)


def openssh_public_key(certificate: x509.Certificate) -> bytes:
    return certificate.public_key().public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    )


@dataclass(frozen=True)
class Signer:
    """A private key with its certificate: the federation's CA, or a SuperLink's own."""

    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate

    @classmethod
    def new_authority(cls) -> Self:
        key = new_key()
        name = _subject(f"fedids CA {key_id(key.public_key())[:8]}", "authority")
        builder = _certificate_builder(
            name, name, key.public_key(), key.public_key(), _AUTHORITY_DAYS, ca=True
        )
        return cls(key, builder.sign(key, hashes.SHA256()))

    @classmethod
    def new_superlink(cls, gateway: str, host: str) -> Self:
        """Create a self-signed certificate for a gateway's SuperLink.

        SuperNodes run code from any server that they trust, so they trust this certificate and not
        the federation's CA.
        """
        key, name = new_key(), _subject(gateway, "superlink")
        hosts = map(_host_name, dict.fromkeys([host, "127.0.0.1"]))
        builder = _certificate_builder(
            name, name, key.public_key(), key.public_key(), _AUTHORITY_DAYS
        )
        return cls(
            key, _add_tls_extensions(builder, list(hosts), "cloud").sign(key, hashes.SHA256())
        )

    def issue(
        self, name: str, role: Role, key: ec.EllipticCurvePublicKey, days: float
    ) -> x509.Certificate:
        issuer = self.certificate.subject
        builder = _certificate_builder(
            _subject(name, role), issuer, key, self.key.public_key(), days
        )
        hosts = [x509.DNSName(tls_name(key_id(key)))]
        return _add_tls_extensions(builder, hosts, role).sign(self.key, hashes.SHA256())


def is_valid_for(certificate: x509.Certificate, host: str) -> bool:
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
    return _host_name(host) in list(names.value)


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _subject(name: str, role: str) -> x509.Name:
    return x509.Name(
        [
            x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, role),
            x509.NameAttribute(NameOID.COMMON_NAME, name),
        ]
    )


def _certificate_builder(
    subject: x509.Name,
    issuer: x509.Name,
    key: ec.EllipticCurvePublicKey,
    issuer_key: ec.EllipticCurvePublicKey,
    days: float,
    *,
    ca: bool = False,
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    usage = x509.KeyUsage(
        digital_signature=not ca,
        key_cert_sign=ca,
        crl_sign=ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SLACK)
        .not_valid_after(now + timedelta(days))
        .add_extension(x509.BasicConstraints(ca, 0 if ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key), False)
    )


def _add_tls_extensions(
    builder: x509.CertificateBuilder, hosts: Sequence[x509.GeneralName], role: Role
) -> x509.CertificateBuilder:
    builder = builder.add_extension(x509.SubjectAlternativeName(hosts), critical=False)
    return builder.add_extension(x509.ExtendedKeyUsage(_KEY_USAGES[role]), critical=False)
