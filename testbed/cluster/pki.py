"""A cluster's certificate authority, and the kubeconfigs that it vouches for."""

import datetime
import ipaddress
import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID


@dataclass(frozen=True)
class KeyPair:
    certificate: Path
    key: Path


class Authority:
    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self.folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _subject("dbsched-rig", ())
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        self.certificate = self._sign(self._name, self._key, [usage], is_authority=True).certificate

    def issue(
        self,
        user: str,
        groups: Sequence[str] = (),
        addresses: Sequence[str] = (),
        hostnames: Sequence[str] = (),
    ) -> KeyPair:
        """A certificate for a client or, given addresses, for a server."""
        names: list[x509.GeneralName] = [x509.IPAddress(ipaddress.ip_address(a)) for a in addresses]
        names += map(x509.DNSName, hostnames)
        extensions = [x509.SubjectAlternativeName(names)] if names else []
        key = ec.generate_private_key(ec.SECP256R1())
        return self._sign(_subject(user, groups), key, extensions, is_authority=False)

    def kubeconfig(self, server: str, user: str, groups: Sequence[str] = ()) -> Path:
        pair = self.issue(user, groups)
        cluster = {"server": server, "certificate-authority": str(self.certificate)}
        login = {"client-certificate": str(pair.certificate), "client-key": str(pair.key)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "rig",
            "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": "rig"}}],
            "clusters": [{"name": "rig", "cluster": cluster}],
            "users": [{"name": "rig", "user": login}],
        }
        path = pair.key.with_suffix(".kubeconfig")
        path.touch(0o600)
        path.write_text(json.dumps(config))
        return path

    def _sign(
        self,
        subject: x509.Name,
        key: ec.EllipticCurvePrivateKey,
        extensions: Sequence[x509.ExtensionType],
        is_authority: bool,
    ) -> KeyPair:
        now = datetime.datetime.now(datetime.UTC)
        builder = x509.CertificateBuilder(
            issuer_name=self._name,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - datetime.timedelta(hours=1),
            not_valid_after=now + datetime.timedelta(days=7),
        ).add_extension(x509.BasicConstraints(is_authority, None), critical=True)
        # From Python 3.13, clients refuse a chain without key identifiers.
        for extension in (
            *extensions,
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ):
            builder = builder.add_extension(extension, critical=False)

        stem = self.folder / secrets.token_hex(6)
        pair = KeyPair(stem.with_suffix(".crt"), stem.with_suffix(".key"))
        pem = serialization.Encoding.PEM
        pair.certificate.write_bytes(builder.sign(self._key, hashes.SHA256()).public_bytes(pem))
        pair.key.write_bytes(
            key.private_bytes(
                pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
            )
        )
        return pair


def _subject(user: str, groups: Sequence[str]) -> x509.Name:
    return x509.Name(
        [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
        + [x509.NameAttribute(NameOID.COMMON_NAME, user)]
    )
