"""A port that stalls, or sends what no PostgreSQL would, costs the agent little."""

import asyncio
import struct

import pytest

from testbed.observed import entry
from tests.engines.builders import engine_of, pod_of, problem
from tests.waiting import until

LOGIN = {"username": b"monitor", "password": b"swordfish"}


def message(kind, body):
    return kind + struct.pack("!I", len(body) + 4) + body


@pytest.fixture
async def observe():
    """Takes what the server does after a startup packet. Gives an engine and its connections."""
    writers, closing = [], []

    async def start(behave):
        async def serve(reader, writer):
            writers.append(writer)
            await reader.read(1024)
            await behave(reader, writer)

        server = await asyncio.start_server(serve, "127.0.0.1", 0)
        port = server.sockets[0].getsockname()[1]
        connection = {"secretName": "monitor", "port": port, "tls": {"mode": "disable"}}
        engine = engine_of(entry("postgresql", connection=connection), pod_of(), LOGIN)
        closing.append((engine, server))
        return engine, writers

    yield start
    for engine, server in closing:
        await engine.close()
        server.close()
    for writer in writers:
        writer.transport.abort()


async def test_a_login_that_hangs_is_the_last_until_the_server_lets_go_of_it(observe, monkeypatch):
    monkeypatch.setattr("dbsched_agent.engines.postgresql.connection.CONNECT_TIMEOUT_S", 0.2)
    engine, connections = await observe(lambda *_: asyncio.sleep(0))
    await problem(engine, "Timeout")
    await asyncio.sleep(1.5)  # Time for several more logins.
    assert len(connections) == 1
    connections[0].close()
    await until(lambda: len(connections) == 2)


@pytest.mark.parametrize("logged_in", [False, True])
async def test_an_endless_answer_is_cut_off(observe, logged_in):
    async def flood(reader, writer):
        if logged_in:
            version = message(b"S", b"server_version\x0018.0\x00")
            writer.write(message(b"R", bytes(4)) + version + message(b"K", bytes(8)))
            writer.write(message(b"Z", b"I"))
            await reader.read(1024)
        writer.write(b"N" + struct.pack("!I", 2**30) + bytes(9 * 2**20))

    engine, _ = await observe(flood)
    await until(lambda: engine.problem)
    assert engine.problem.reason == "AnswerTooLarge"


async def test_a_server_cannot_keep_the_agent_deriving_keys(observe):
    async def challenge(reader, writer):
        writer.write(message(b"R", struct.pack("!I", 10) + b"SCRAM-SHA-256\0\0"))
        nonce = (await reader.read(1024)).rpartition(b"r=")[2]
        writer.write(message(b"R", struct.pack("!I", 11) + b"r=%bx,s=c2FsdA==,i=1000001" % nonce))

    engine, _ = await observe(challenge)
    await until(lambda: engine.problem)
    assert "scram_iterations" in engine.problem.message
