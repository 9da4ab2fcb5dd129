"""The hub's TLS identity: a self-signed certificate, which nodes learn from the spooler and pin."""

import datetime
import os
import ssl
from pathlib import Path


def hub_context(file: Path) -> tuple[ssl.SSLContext, bytes]:
    """Returns the context and its certificate. The file is made if it is missing."""
    if not file.exists():
        fresh = file.with_suffix(".new")
        with open(fresh, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
            stream.write(_new_identity())
            stream.flush()
            os.fsync(stream.fileno())
        fresh.replace(file)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    try:
        context.load_cert_chain(file, password=b"")
        identity = file.read_bytes()
        certificate = identity[identity.index(ssl.PEM_HEADER.encode()) :]
        node_context(certificate)
    except (ssl.SSLError, ValueError):
        cure = "remove it and start again: a new one is made, and the nodes learn of it"
        raise OSError(f"the key or the certificate in {file} is damaged; {cure}") from None
    return context, certificate


def node_context(certificate: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False  # No certificate but this one is trusted.
    context.load_verify_locations(cadata=certificate.decode())
    return context


def _new_identity() -> bytes:
    # These imports take longer than all the rest of a start, and are needed once.
    from cryptography import x509
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key = Ed25519PrivateKey.generate()
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "bpspool hub")])
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=datetime.datetime(1970, 1, 1),  # A node's clock may be anything.
        not_valid_after=datetime.datetime(9999, 12, 31),
    ).sign(key, None)
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return secret + certificate.public_bytes(pem)
