"""A fleet's own certificate authorities: one for its broker, and one for phones."""

import datetime
import ipaddress
from collections.abc import Sequence
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

# A Pi has no clock until it reaches a time server, and nobody can visit every card to renew a certificate.
_ALWAYS = (datetime.datetime(1970, 1, 1), datetime.datetime(9999, 12, 31))
_PHONE_DAYS = 397  # iOS refuses more than 825
_SERVING = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
_USES = ("digital_signature", "content_commitment", "key_encipherment", "data_encipherment", "key_agreement")
_USES += ("key_cert_sign", "crl_sign", "encipher_only", "decipher_only")


class Signed(NamedTuple):
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def from_pem(cls, pem: bytes) -> Signed:
        key = serialization.load_pem_private_key(pem, None)
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise ValueError("the key is of another kind")
        return cls(x509.load_pem_x509_certificate(pem), key)

    @property
    def certificate_pem(self) -> bytes:
        return self.certificate.public_bytes(serialization.Encoding.PEM)

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )


def _sign(
    name: str,
    issuer: Signed | None,
    extensions: list[x509.ExtensionType],
    valid: tuple[datetime.datetime, datetime.datetime] = _ALWAYS,
    key: ec.EllipticCurvePrivateKey | None = None,
) -> Signed:
    """With all that strict verification, Python's default from 3.13, asks for."""
    key = key or ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    signer, uses = (issuer.key, {"digital_signature"}) if issuer else (key, {"key_cert_sign", "crl_sign"})
    builder = (
        x509.CertificateBuilder(
            issuer.certificate.subject if issuer else subject,
            subject,
            key.public_key(),
            x509.random_serial_number(),
            *valid,
        )
        .add_extension(x509.BasicConstraints(ca=not issuer, path_length=None if issuer else 0), critical=True)
        .add_extension(x509.KeyUsage(**{use: use in uses for use in _USES}), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
    for extension in extensions:
        builder = builder.add_extension(extension, critical=isinstance(extension, x509.NameConstraints))
    return Signed(builder.sign(signer, hashes.SHA256()), key)


def authority(name: str) -> Signed:
    return _sign(name, None, [])


def server(host: str, issuer: Signed) -> Signed:
    names = x509.SubjectAlternativeName([x509.DNSName(host)])
    return _sign(host, issuer, [names, _SERVING])


def _host_name(host: str, as_network: bool = False) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_network(host) if as_network else ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _from_yesterday(days: int) -> tuple[datetime.datetime, datetime.datetime]:
    start = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=1)
    return start, start + datetime.timedelta(days=days)


def phone_authority(name: str, hosts: Sequence[str]) -> Signed:
    """It can vouch for `hosts` alone. A kind of name that the constraints leave out would be free, so both appear."""
    permitted = [_host_name(host, as_network=True) for host in hosts]
    kinds = set(map(type, permitted))
    if x509.DNSName not in kinds:
        permitted.append(x509.DNSName("invalid"))
    excluded = None if x509.IPAddress in kinds else [_host_name(every, True) for every in ("0.0.0.0/0", "::/0")]
    valid = datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC), _from_yesterday(30 * 365)[1]
    return _sign(name, None, [x509.NameConstraints(permitted, excluded), _SERVING], valid)


def phone_server(hosts: Sequence[str], issuer: Signed, key: ec.EllipticCurvePrivateKey | None = None) -> Signed:
    names = x509.SubjectAlternativeName(map(_host_name, hosts))
    return _sign("edgemapo aggregator", issuer, [names, _SERVING], _from_yesterday(_PHONE_DAYS), key)
