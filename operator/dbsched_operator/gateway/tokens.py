"""Learns from the API server which namespace a token vouches for."""

import base64
import json
import re

from dbsched_api.gateway import ACCOUNT, AUDIENCE, TOKEN_S
from dbsched_api.kube.client import Client

_REVIEWS = "/apis/authentication.k8s.io/v1/tokenreviews"


def namespace_of(client: Client, token: str, now_s: float) -> str | None:
    review = client.create(_REVIEWS, {"spec": {"token": token, "audiences": [AUDIENCE]}})["status"]
    if not review.get("authenticated") or AUDIENCE not in review.get("audiences", ()):
        return None
    account = re.fullmatch(f"system:serviceaccount:([^:]+):{ACCOUNT}", review["user"]["username"])
    # Whoever asks for a token chooses its expiry, and could so outlast the loss of their rights.
    return account[1] if account and now_s - _issued_s(token) <= TOKEN_S else None


def _issued_s(token: str) -> float:
    return float(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["iat"])
