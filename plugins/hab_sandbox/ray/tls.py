"""Mutual TLS between the driver and a node. Each process makes its own key, and only certificates pass through Ray."""

import functools
import ssl
import tempfile
import uuid
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

_KEY = Ed25519PrivateKey.generate()


@functools.cache
def certificate() -> str:
    """This process's certificate. Its key dies with the process, so the dates can allow for any clock skew."""
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, uuid.uuid4().hex)])
    dates = datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)
    builder = x509.CertificateBuilder(name, name, _KEY.public_key(), x509.random_serial_number(), *dates)
    return builder.sign(_KEY, None).public_bytes(serialization.Encoding.PEM).decode()


@functools.cache
def context(peer: str, *, is_server: bool) -> ssl.SSLContext:
    """Settings that accept only the process whose certificate is `peer`."""
    settings = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_server else ssl.PROTOCOL_TLS_CLIENT)
    settings.minimum_version, settings.check_hostname, settings.verify_mode = (
        ssl.TLSVersion.TLSv1_3,
        False,
        ssl.CERT_REQUIRED,
    )
    settings.load_verify_locations(cadata=peer)
    key = _KEY.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    with tempfile.NamedTemporaryFile(buffering=0) as file:  # Python takes a key only from a file. It is owner-only.
        file.write(key + certificate().encode())
        settings.load_cert_chain(file.name)
    return settings
