"""Certificates: a server's own authority or a supplied chain, and what a client trusts for each."""

from __future__ import annotations

import datetime
import hashlib
import ipaddress
import ssl
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import certifi
from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from tailorfed.errors import InputError
from tailorfed.network.credentials import Address, new_secret
from tailorfed.store.files import write_atomically

_AUTHORITY_DAYS = 20 * 365
_SERVER_DAYS = 800  # browsers take no more; a start renews it once half are gone
_PEM = serialization.Encoding.PEM


@dataclass(frozen=True)
class Identity:
    certificate: Path
    key: Path
    anchor: str  # in PEM: the certificate that clients pin
    check_name: bool

    def address(self, url: str) -> Address:
        return Address(url, fingerprint(self.anchor), self.check_name)


def fingerprint(pem: str) -> str:
    """Returns the SHA-256 of a certificate, in hexadecimal."""
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(pem)).hexdigest()


def trusting(anchor: str, check_name: bool) -> ssl.SSLContext:
    """Trusts the pinned certificate and, if it is an authority's, the roots under which a renewal may come.

    Public authorities rotate their intermediates and roots, so a public chain is checked against Mozilla's roots, as
    in a browser. A private chain gets only its own root, if this machine trusts that already. So a proxy that opens
    TLS is refused even where its root is installed.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = check_name
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # a supplied chain need not end at a root
    context.load_verify_locations(cadata=ssl.PEM_cert_to_DER_cert(anchor))  # just what the fingerprint covers
    if not check_name:
        return context
    pinned = x509.load_pem_x509_certificate(anchor.encode())
    if _issuers(pinned, ssl.create_default_context(cafile=certifi.where())):
        context.load_verify_locations(certifi.where())
    for root in _issuers(pinned, ssl.create_default_context()):
        context.load_verify_locations(cadata=root)
    return context


def _issuers(certificate: x509.Certificate, store: ssl.SSLContext) -> list[bytes]:
    """Returns the roots in the store that have signed the certificate, in DER."""
    issuers = []
    with warnings.catch_warnings(action="ignore"):  # some old roots have a serial number of 0
        for root in store.get_ca_certs(binary_form=True):
            with suppress(ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm, x509.InvalidVersion):
                certificate.verify_directly_issued_by(x509.load_der_x509_certificate(root))
                issuers.append(root)
    return issuers


def supplied_identity(certificate: Path, key: Path) -> Identity:
    """Loads the operator's certificate chain.

    The chain's last certificate is pinned, so that a renewed one is still trusted: see `trusting`.
    """
    try:
        chain = x509.load_pem_x509_certificates(certificate.read_bytes())
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except (OSError, ValueError) as error:
        raise InputError(
            f"{certificate} and {key} cannot be used ({error}). Give a certificate chain in PEM, the server's own "
            "first, and its key without a passphrase."
        ) from None
    now = datetime.datetime.now(datetime.UTC)
    if chain[0].not_valid_before_utc > now:
        raise InputError(
            f"{certificate} is not valid until {chain[0].not_valid_before_utc:%Y-%m-%d %H:%M} UTC. Check this "
            "machine's clock, or serve with the earlier certificate until then."
        )
    if chain[0].not_valid_after_utc < now:
        raise InputError(f"{certificate} expired on {chain[0].not_valid_after_utc:%Y-%m-%d}. Renew it.")
    return Identity(certificate, key, chain[-1].public_bytes(_PEM).decode(), check_name=len(chain) > 1)


def remember_anchor(folder: Path, anchor: str) -> list[str]:
    """Stores the pinned certificate, and returns all that were ever pinned: open invitations may name any of them."""
    folder.mkdir(mode=0o700, exist_ok=True)
    write_atomically(folder / f"pinned-{fingerprint(anchor)}.pem", anchor)
    return [path.read_text(encoding="ascii") for path in folder.glob("pinned-*.pem")]


def self_signed_identity(folder: Path, hosts: Iterable[str]) -> Identity:
    """Returns a certificate for these hosts, from an authority that is made once and kept in `folder`.

    The authority signs only this server, so clients need not check the host's name.
    """
    folder.mkdir(mode=0o700, exist_ok=True)
    secret = folder / "authority-key.pem"
    server = folder / "server.pem"
    if not secret.exists():
        key = ec.generate_private_key(ec.SECP256R1())
        name = _name(f"tailorfed authority {new_secret()[:8]}")
        usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)  # signs certificates
        builder = _builder(name, name, key, _AUTHORITY_DAYS).add_extension(usage, critical=True)
        builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        write_atomically(secret, _bundle(key, builder.sign(key, hashes.SHA256())), private=True)
    try:
        signer = serialization.load_pem_private_key(secret.read_bytes(), None)
        authority = x509.load_pem_x509_certificate(secret.read_bytes())
    except ValueError:
        raise InputError(f"{secret} is damaged. Restore it; with a new one, all need new invitations.") from None
    assert isinstance(signer, ec.EllipticCurvePrivateKey)

    identity = Identity(server, server, authority.public_bytes(_PEM).decode(), check_name=False)
    write_atomically(folder / "authority.pem", identity.anchor)
    names = x509.SubjectAlternativeName([_host(host) for host in dict.fromkeys(hosts)])
    if _still_serves(server, authority, names):  # a browser's exception is for one certificate
        return identity
    key = ec.generate_private_key(ec.SECP256R1())
    builder = _builder(_name("tailorfed"), authority.subject, key, _SERVER_DAYS)
    for extension in (
        names,
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
    ):
        builder = builder.add_extension(extension, critical=False)
    write_atomically(server, _bundle(key, builder.sign(signer, hashes.SHA256())), private=True)
    return identity


def _still_serves(path: Path, authority: x509.Certificate, names: x509.SubjectAlternativeName) -> bool:
    try:
        served = x509.load_pem_x509_certificate(path.read_bytes())
    except (OSError, ValueError):
        return False
    is_young = (served.not_valid_after_utc - datetime.datetime.now(datetime.UTC)).days > _SERVER_DAYS / 2
    return is_young and served.issuer == authority.subject and any(each.value == names for each in served.extensions)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())


def _builder(name: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, days: int) -> x509.CertificateBuilder:
    now = datetime.datetime.now(datetime.UTC)
    public = key.public_key()
    start = now - datetime.timedelta(days=2)  # clocks differ
    end = now + datetime.timedelta(days=days)
    builder = x509.CertificateBuilder(issuer, name, public, x509.random_serial_number(), start, end)
    return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)


def _bundle(key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate) -> bytes:
    plain = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(_PEM) + plain
