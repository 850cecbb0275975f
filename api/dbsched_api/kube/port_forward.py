"""One HTTP request to a port on a pod's own loopback, through the API server's port-forward."""

import io
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from types import SimpleNamespace
from typing import Any, cast
from urllib.parse import urlsplit

import websocket

from dbsched_api.kube.client import ApiError, Client
from dbsched_api.kube.login import LoginError

_PROTOCOL = "v4.channel.k8s.io"
_DATA, _ERROR = 0, 1
_PORT_BYTES = 2
"""Each channel begins with its port's number."""


def get(
    client: Client, pod_path: str, port: int, path: str, timeout_s: float, most_bytes: int
) -> bytes:
    """Raises only `ApiError`."""
    try:
        with closing(_connect(client, f"{pod_path}/portforward?ports={port}", timeout_s)) as tunnel:
            tunnel.send_binary(bytes([_DATA]) + f"GET {path} HTTP/1.0\r\n\r\n".encode())
            answer = io.BytesIO(_receive(tunnel, most_bytes))
        response = HTTPResponse(cast(Any, SimpleNamespace(makefile=lambda _: answer)))
        response.begin()
        body = response.read()
    except websocket.WebSocketBadStatusException as error:
        client.unauthorized |= error.status_code == HTTPStatus.UNAUTHORIZED
        cause = f"the API server answered {error.status_code} to a port-forward"
        if error.status_code == HTTPStatus.FORBIDDEN:
            cause = "this takes get and create on pods/portforward in dbsched's namespace"
        raise ApiError(error.status_code, cause) from None
    except (websocket.WebSocketException, HTTPException, OSError, LoginError) as error:
        raise ApiError(None, f"a port-forward failed: {error or type(error).__name__}") from None
    if response.status != HTTPStatus.OK:
        raise ApiError(None, body[:200].decode(errors="replace").strip())
    return body


def _connect(client: Client, path: str, timeout_s: float) -> websocket.WebSocket:
    headers, login = client.authorization(), client.login
    proxy = urlsplit(login.proxy or "")
    return websocket.create_connection(
        login.host.replace("http", "ws", 1) + path,
        timeout=timeout_s,
        header=headers,
        subprotocols=[_PROTOCOL],
        redirect_limit=0,
        sslopt={"context": client.tls, "server_hostname": login.tls_server_name},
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
            raise ApiError(None, f"the answer is over the limit of {most_bytes >> 20} MiB")
    data, error = (bytes(each[_PORT_BYTES:]) for each in channels.values())
    if not data:
        raise ApiError(None, f"its port is closed: {error[-200:].decode(errors='replace')}")
    return data
