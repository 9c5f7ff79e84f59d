"""Certificate authorities as public ones are built: a root, intermediates that rotate, and short-lived leaves."""

import datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


class Certificate:
    """Without an `issuer` it is a root, and with a `host` a server's. `days` are its first and last, from today."""

    def __init__(self, name, issuer=None, host=None, days=(-1, 90)):
        self.key, self.issuer = ec.generate_private_key(ec.SECP256R1()), issuer
        self.name = x509.Name.from_rfc4514_string(f"CN={name}")
        signer = issuer or self
        start, end = (datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=day) for day in days)
        public = self.key.public_key()
        builder = (
            x509.CertificateBuilder(signer.name, self.name, public, x509.random_serial_number(), start, end)
            .add_extension(x509.BasicConstraints(ca=host is None, path_length=None), critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.key.public_key()), critical=False)
        )
        if host:
            builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        self.pem = builder.sign(signer.key, hashes.SHA256()).public_bytes(PEM).decode()

    def issue(self, host="localhost", days=(-1, 90)):
        return Certificate(host, self, host, days)

    def write_chain(self, path):
        """This certificate, its issuer's and its key. As in Let's Encrypt's chains, the root is left out."""
        key = self.key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        path.write_text(self.pem + self.issuer.pem + key.decode())
        return path


def write_roots(path, *roots):
    path.write_text("".join(root.pem for root in roots))
    return str(path)
