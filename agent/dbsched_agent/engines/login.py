"""A Secret's keys as credentials, and the pace at which they are tried."""

import os
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import inf

from dbsched_agent.engines.report import ProblemError
from dbsched_api.database import Tls

LONGEST_BACKOFF_S = 30.0
MAX_SECRET_BYTES = 1 << 20
QUERY_TIMEOUT = (
    "Timeout",
    "A monitoring query ran into its timeout: the server is overloaded or hung. "
    "The agent keeps trying.",
)
_CREATE_IT = (
    "does not exist. Create it in dbsched's own namespace, with the keys username and password."
)
_GRANT_IT = (
    "does not exist, or the agent may not get it. Create it with the keys username and password, "
    "and apply the Role and RoleBinding that dbsched init prints."
)


class NotYetRead(Exception):
    """The Secret has been asked for, and the answer is on its way."""


@dataclass(frozen=True, slots=True)
class Credentials:
    secret_name: str
    username: str
    password: str = field(repr=False)
    authority: bytes = field(repr=False)
    client_pem: bytes = field(repr=False)


def read_credentials(
    read_secret: Callable[[str], Mapping[str, bytes] | None], name: str
) -> Credentials:
    if (keys := read_secret(name)) is None:
        cure = _GRANT_IT if "/" in name else _CREATE_IT
        raise ProblemError("SecretMissing", f"The Secret {name} {cure}")
    if sum(map(len, keys.values())) > MAX_SECRET_BYTES:
        raise ProblemError("SecretInvalid", f"The Secret {name} is over the limit of 1 MiB.")
    needed = ("username", "tls.key" if "tls.crt" in keys else "password")
    if missing := [key for key in needed if key not in keys]:
        raise ProblemError("SecretInvalid", f"The Secret {name} has no key {missing[0]}. Add it.")
    try:
        # `echo` and editors add a newline or a byte order mark that nobody means as a password.
        texts = (keys.get(key, b"").decode("utf-8-sig") for key in ("username", "password"))
        login = [text.rstrip("\r\n") for text in texts]
    except UnicodeDecodeError:
        login = [""]
    if not login[0] or not all(text.isprintable() for text in login):
        raise ProblemError(
            "SecretInvalid",
            f"The username or password in the Secret {name} is empty or is not text. "
            "Check that it was base64-encoded exactly once.",
        )
    client_pem = keys["tls.crt"] + b"\n" + keys["tls.key"] if "tls.crt" in keys else b""
    return Credentials(name, login[0], login[1], keys.get("ca.crt", b""), client_pem)


def tls_context(tls: Tls, credentials: Credentials) -> ssl.SSLContext:
    """A context that checks the certificate against `tls.server_name`, whatever is dialled."""

    class Context(ssl.SSLContext):
        def wrap_bio(  # type: ignore[override]
            self, incoming: ssl.MemoryBIO, outgoing: ssl.MemoryBIO, **_: object
        ) -> ssl.SSLObject:
            return super().wrap_bio(incoming, outgoing, server_hostname=tls.server_name)

    context = Context(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = tls.mode == "verify-full"
    name = credentials.secret_name
    try:
        if not tls.mode.startswith("verify"):
            context.verify_mode = ssl.CERT_NONE
        elif credentials.authority:
            context.load_verify_locations(cadata=credentials.authority.decode("ascii", "ignore"))
        else:
            raise ProblemError(
                "SecretInvalid", f"TLS mode {tls.mode} needs ca.crt in the Secret {name}. Add it."
            )
        if credentials.client_pem:
            # OpenSSL loads a key only from a path, and this one must never reach a disk.
            with open(os.memfd_create("client.pem"), "wb", buffering=0) as pem:
                pem.write(credentials.client_pem)
                context.load_cert_chain(f"/proc/self/fd/{pem.fileno()}", password="")
    except (ssl.SSLError, ValueError):
        raise ProblemError(
            "SecretInvalid",
            f"ca.crt, tls.crt or tls.key in the Secret {name} cannot be loaded. They must be PEM, "
            "and the key must be the certificate's own and unencrypted.",
        ) from None
    return context


def tls_failure(error: ssl.SSLError, secret_name: str) -> ProblemError:
    cause = getattr(error, "verify_message", None) or error.reason or "the handshake failed"
    return ProblemError(
        "TlsFailed",
        f"TLS failed: {cause.rstrip('.')}. Check connection.tls, and the certificates in the "
        f"Secret {secret_name}.",
    )


class Backoff:
    """Keeps refused logins out of the server's log, yet tries a rotated Secret at once."""

    def __init__(self) -> None:
        self._refused: tuple[Credentials, ProblemError] | None = None
        self._pause_s = 0.0
        self._until_s = -inf

    def check(self, credentials: Credentials, now_s: float) -> None:
        """Raise the last refusal again if it is too soon to retry."""
        if self._refused and self._refused[0] == credentials and now_s < self._until_s:
            problem = self._refused[1].problem
            raise ProblemError(problem.reason, problem.message)

    def failed(self, credentials: Credentials, error: ProblemError, now_s: float) -> None:
        # Nothing listens, or the server is on its way up: trying is free, and news is wanted.
        passing = error.problem.reason in ("Unreachable", "Restarting")
        again = self._refused is not None and self._refused[0] == credentials
        self._pause_s = (
            0.0 if passing else min(max(2 * self._pause_s * again, 1), LONGEST_BACKOFF_S)
        )
        self._refused, self._until_s = (credentials, error), now_s + self._pause_s

    def succeeded(self) -> None:
        self._refused = None
