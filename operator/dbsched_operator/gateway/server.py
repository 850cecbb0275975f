"""The gateway's endpoints. Each answers for the namespace that the caller's token vouches for."""

import gzip
import io
import json
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from aiohttp import web

from dbsched_api.gateway import MOST_NODES_SEARCHED, TOKEN_HEADER
from dbsched_api.kube.client import ApiError, Client
from dbsched_api.labels import AGENT_PORT, PRIVATE_PORT
from dbsched_api.live import CHANGES_PATH, LIVE_PATH, NodeState
from dbsched_api.periods import PERIODS_PATH, Period
from dbsched_api.records import Records
from dbsched_operator.gateway import redaction, tokens
from dbsched_operator.gateway.agents import Agents
from dbsched_operator.gateway.throttle import Busy, Throttle

Query = Mapping[str, str]
Answer = Callable[[Agents, str, Query], bytes]

THREADS = 4
MOST_WAITING = 4
"""Of one namespace's requests."""
MOST_UNREVIEWED = 64
SEARCH_S = 15.0


def application(client: Client, agents: Agents) -> web.Application:
    reviews, answers = Throttle(1, MOST_UNREVIEWED), Throttle(THREADS, MOST_WAITING)

    def serve(answer: Answer) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def handle(request: web.Request) -> web.Response:
            token = request.headers.get(TOKEN_HEADER, "")
            try:
                review = partial(tokens.namespace_of, client, token, time.time())
                if not (token and (namespace := await reviews.run("", review))):
                    raise _error(web.HTTPForbidden, "the gateway has no valid token of a namespace")
                work = partial(answer, agents, namespace, request.query)
                return web.Response(body=await answers.run(namespace, work))
            except Busy:
                message = "too many requests are waiting at the gateway; try again shortly"
                raise _error(web.HTTPTooManyRequests, message) from None
            except ApiError as error:
                raise _error(web.HTTPFailedDependency, error.cause) from None
            except ValueError:
                # Its text could quote any part of the answer.
                message = "the agent's answer cannot be read; it may be of another release"
                raise _error(web.HTTPFailedDependency, message) from None

        return handle

    app = web.Application()
    for path, answer in {LIVE_PATH: _live, CHANGES_PATH: _changes, PERIODS_PATH: _periods}.items():
        app.router.add_get(path, serve(answer))
    return app


def _error(kind: type[web.HTTPClientError], message: str) -> web.HTTPClientError:
    """As the API server words its own."""
    return kind(text=json.dumps({"message": message}), content_type="application/json")


def _required(query: Query, name: str) -> str:
    if not (value := query.get(name)):
        raise _error(web.HTTPBadRequest, f"the gateway needs the parameter {name}")
    return value


def _own_pod(namespace: str, query: Query) -> str:
    if not redaction.is_in(namespace, pod := _required(query, "pod")):
        raise _error(web.HTTPForbidden, f"the token is for the pods of {namespace} alone")
    return pod


def _live(agents: Agents, namespace: str, query: Query) -> bytes:
    body = agents.read(_required(query, "node"), PRIVATE_PORT, LIVE_PATH, {})
    own = redaction.node_state(NodeState.model_validate_json(body), namespace)
    return own.model_dump_json().encode()


def _changes(agents: Agents, namespace: str, query: Query) -> bytes:
    pod = _own_pod(namespace, query)
    return agents.read(_required(query, "node"), AGENT_PORT, CHANGES_PATH, {"pod": pod})


def _periods(agents: Agents, namespace: str, query: Query) -> bytes:
    """Only `node` has to answer. The others are searched for as long as there is time."""
    asked = {"pod": _own_pod(namespace, query)}
    asked |= {name: _required(query, name) for name in ("since", "until")}
    own, others = query.get("node"), sorted(agents.by_node()) if "search" in query else []
    deadline_s, answer = time.monotonic() + SEARCH_S, io.BytesIO()
    with gzip.open(answer, "wb", compresslevel=1) as lines:
        for node in dict.fromkeys(filter(None, [own, *others[:MOST_NODES_SEARCHED]])):
            if time.monotonic() > deadline_s:
                break
            try:
                body = agents.read(node, PRIVATE_PORT, PERIODS_PATH, asked)
            except ApiError:
                if node == own:
                    raise
                continue
            for period in Records(body, Period, lazily=True):
                lines.write(redaction.period(period, namespace).model_dump_json().encode() + b"\n")
    return answer.getvalue()
