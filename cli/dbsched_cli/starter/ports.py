"""Tells from a server's pod which port the agent should connect to."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from dbsched_api.database import Engine
from dbsched_api.kube.client import Json
from dbsched_cli.starter.command_line import command_line, server_command
from dbsched_cli.starter.containers import server_of


class Listener(NamedTuple):
    port: int
    tls_only: bool = False


class _Signs(NamedTuple):
    """Where a pod may give one port's number, from the most binding to the least."""

    flag: str
    variables: tuple[str, ...]
    name: str
    usual: int


_SIGNS = {
    Engine.POSTGRESQL: _Signs(
        "-p ?|(?:--|-c ?)port=",
        ("POSTGRESQL_PORT_NUMBER", "PGPORT", "PATRONI_POSTGRESQL_LISTEN"),
        "postgres(ql)?|pg(sql)?",
        5432,
    ),
    Engine.MYSQL: _Signs(
        "-P ?|--port[= ]",
        ("MYSQL_PORT_NUMBER", "MARIADB_PORT_NUMBER", "MYSQL_TCP_PORT"),
        "mysql|mariadb",
        3306,
    ),
    Engine.CLICKHOUSE: _Signs("--http_port[= ]", ("CLICKHOUSE_HTTP_PORT",), "http", 8123),
    Engine.MILVUS: _Signs("", ("METRICS_PORT",), "metrics", 9091),
}
_CLICKHOUSE_TLS = _Signs("--https_port[= ]", ("CLICKHOUSE_HTTPS_PORT",), "https", 8443)
_BESIDE_POSTGRESQL = re.compile("metrics|exporter|patroni|status|health|http|api")


def listener_of(pod: Json, engine: Engine) -> Listener | None:
    """None for `generic`, which connects to nothing."""
    if engine is Engine.GENERIC:
        return None
    server = server_of(pod, engine)
    # ClickHouse's TLS has a port of its own, and the other would carry the password in clear.
    if engine is Engine.CLICKHOUSE and (port := _stated(server, _CLICKHOUSE_TLS)):
        return Listener(port, tls_only=True)
    port = _stated(server, _SIGNS[engine])
    if not port and engine is Engine.POSTGRESQL:
        ports = server.get("ports", ())
        own = [each for each in ports if not _BESIDE_POSTGRESQL.search(each.get("name", ""))]
        port = own[0]["containerPort"] if len(own) == 1 else None
    return Listener(port or _SIGNS[engine].usual)


def _stated(server: Json, signs: _Signs) -> int | None:
    numbers = (int(each) for each in _mentions(server, signs) if re.fullmatch("[0-9]{1,5}", each))
    return next((number for number in numbers if 0 < number < 65536), None)


def _mentions(server: Json, signs: _Signs) -> Iterator[str]:
    env = {each["name"]: each.get("value", "") for each in server.get("env", ())}
    if signs.flag:
        line = command_line(server) if (own := server_command(server)) is None else own
        # The last one wins, and the kubelet expands $(NAME).
        for value in reversed(re.findall(rf"(?:^|\s)(?:{signs.flag})(\S+)", line)):
            yield env.get(value.removeprefix("$(").removesuffix(")"), value)
    yield from (env.get(name, "").rpartition(":")[2] for name in signs.variables)
    ports = {each["containerPort"]: each.get("name", "") for each in server.get("ports", ())}
    named = re.compile(f"(tcp-|http-)?({signs.name})")
    yield from (str(port) for port, name in ports.items() if named.fullmatch(name))
    if signs.usual in ports:
        yield str(signs.usual)
