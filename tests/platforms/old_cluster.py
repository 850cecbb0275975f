"""An empty API server with the certificates of an old EKS cluster, whose tokens can be revoked."""

import datetime
import ipaddress
import json
import ssl
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

VERSION = {"groupVersion": "dbsched.io/v1alpha1", "version": "v1alpha1"}
RESOURCES = [
    {
        "name": name,
        "singularName": "",
        "kind": kind,
        "namespaced": False,
        "verbs": ["list", "watch"],
    }
    for name, kind in (("schedulingpolicies", "SchedulingPolicy"), ("namespaces", "Namespace"))
]
ANYTHING = {
    "metadata": {"resourceVersion": "1"},
    "versions": ["v1"],
    "groups": [{"name": "dbsched.io", "versions": [VERSION], "preferredVersion": VERSION}],
    "resources": RESOURCES,
    "status": "success",
    "data": {"result": []},
}
"""Passes for any list, for discovery, and for a Prometheus that has no series."""


def certificates(folder, address):
    """They have no key identifiers. Returns the authority's file and the server's."""
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("kubernetes", "server")}
    extensions = {
        "kubernetes": x509.BasicConstraints(True, None),
        "server": x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))]),
    }
    for name, key in keys.items():
        names = (x509.Name.from_rfc4514_string(f"CN={each}") for each in ("kubernetes", name))
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(*names, key.public_key(), serial, now - day, now + day)
        builder = builder.add_extension(extensions[name], critical=name == "kubernetes")
        pem = serialization.Encoding.PEM
        content = builder.sign(keys["kubernetes"], hashes.SHA256()).public_bytes(pem)
        if name == "server":
            plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            content += key.private_bytes(pem, *plain)
        (folder / f"{name}.pem").write_bytes(content)
    return folder / "kubernetes.pem", folder / "server.pem"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        accepted = token not in self.server.revoked
        client = self.headers["User-Agent"].partition("/")[0]
        (self.server.served if accepted else self.server.refused).append((client, token))
        self.send_response(200 if accepted else 401)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        if accepted and "watch=true" in self.path:
            time.sleep(0.2)
        else:
            items = [{"metadata": {"namespace": "dbsched"}}] * ("/deployments?" in self.path)
            self.wfile.write(json.dumps(ANYTHING | {"items": items}).encode())

    def log_message(self, *_):
        pass


@contextmanager
def old_cluster(folder, certified="127.0.0.1"):
    folder.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.served, server.refused, server.revoked = [], [], set()
        server.authority, own = certificates(folder, certified)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(own)
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.url = f"https://127.0.0.1:{server.server_port}"
        server.token, server.kubeconfig = folder / "token", folder / "kubeconfig"
        server.token.write_text("first")
        cluster = {"server": server.url, "certificate-authority": str(server.authority)}
        config = {
            "current-context": "old",
            "contexts": [{"name": "old", "context": {"cluster": "old", "user": "old"}}],
            "clusters": [{"name": "old", "cluster": cluster}],
            "users": [{"name": "old", "user": {"tokenFile": str(server.token)}}],
        }
        server.kubeconfig.write_text(json.dumps(config))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
