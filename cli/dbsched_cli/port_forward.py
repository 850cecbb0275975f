"""One HTTP request to a port on a pod's own loopback, through the API server's port-forward."""

import io
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from types import SimpleNamespace
from typing import Any, cast
from urllib.parse import urlsplit

import websocket

from dbsched_cli.cluster import Cluster, Refused
from dbsched_cli.errors import Failure

_PROTOCOL = "v4.channel.k8s.io"
_DATA, _ERROR = 0, 1
_PORT_BYTES = 2
"""Each channel begins with its port's number."""


def get(
    cluster: Cluster, pod_path: str, port: int, path: str, timeout_s: float, most_bytes: int
) -> bytes:
    try:
        with closing(
            _connect(cluster, f"{pod_path}/portforward?ports={port}", timeout_s)
        ) as tunnel:
            tunnel.send_binary(bytes([_DATA]) + f"GET {path} HTTP/1.0\r\n\r\n".encode())
            answer = io.BytesIO(_receive(tunnel, most_bytes))
        response = HTTPResponse(cast(Any, SimpleNamespace(makefile=lambda _: answer)))
        response.begin()
        body = response.read()
    except websocket.WebSocketBadStatusException as error:
        cause = f"the API server answered {error.status_code} to a port-forward"
        if error.status_code == HTTPStatus.FORBIDDEN:
            cause = "you need get and create on pods/portforward in dbsched's namespace"
        raise Refused(error.status_code, cause) from None
    except (websocket.WebSocketException, HTTPException, OSError) as error:
        raise Failure(f"a port-forward failed: {error or type(error).__name__}") from None
    if response.status != HTTPStatus.OK:
        raise Failure(body[:200].decode(errors="replace").strip())
    return body


def _connect(cluster: Cluster, path: str, timeout_s: float) -> websocket.WebSocket:
    login, headers = cluster.login, cluster.authorization()
    proxy = urlsplit(login.proxy or "")
    return websocket.create_connection(
        login.host.replace("http", "ws", 1) + path,
        timeout=timeout_s,
        header=headers,
        subprotocols=[_PROTOCOL],
        redirect_limit=0,
        sslopt={"context": cluster.tls, "server_hostname": login.tls_server_name},
        http_proxy_host=proxy.hostname,
        http_proxy_port=proxy.port,
        http_proxy_auth=(proxy.username, proxy.password) if proxy.username else None,
    )


def _receive(tunnel: websocket.WebSocket, most_bytes: int) -> bytes:
    channels = {_DATA: bytearray(), _ERROR: bytearray()}
    while (frame := tunnel.recv_data())[0] != websocket.ABNF.OPCODE_CLOSE:
        if message := frame[1]:
            channels[_ERROR if message[0] else _DATA] += message[1:]
        if sum(map(len, channels.values())) > most_bytes:
            raise Failure(f"the answer is over the limit of {most_bytes >> 20} MiB")
    data, error = (bytes(each[_PORT_BYTES:]) for each in channels.values())
    if not data:
        raise Failure(f"its private port is closed: {error[-200:].decode(errors='replace')}")
    return data
