"""The gateway's certificate. The API server's proxy checks none, so it is made at each start."""

import os
import ssl
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


def self_signed() -> ssl.SSLContext:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, serial = x509.Name.from_rfc4514_string("CN=dbsched-gateway"), x509.random_serial_number()
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), serial, now, now + timedelta(days=3650)
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    # `ssl` loads only from a path, and the pod has nowhere to write.
    with open(os.memfd_create("gateway"), "wb", buffering=0) as file:
        file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        file.write(builder.sign(key, SHA256()).public_bytes(Encoding.PEM))
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context
