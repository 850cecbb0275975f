"""Finds CRDs that are older than this release. The API server drops fields that they lack."""

from functools import cache

from dbsched_api import crd
from dbsched_api.kube.client import Client
from dbsched_api.schedule_status import Problem

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def find_skew(client: Client) -> Problem | None:
    for name, needed in _needed().items():
        served = client.get(f"{CRDS}/{name}")
        present = dict(crd.fields(crd.schema_of(served))) if served else {}
        if missing := [path for path in needed if path not in present]:
            message = (
                f"CRD {name} is older than the operator and lacks {missing[0]}, so nothing is "
                "enforced: upgrade the chart, or apply crds/ of this release"
            )
            return Problem(reason="CrdSkew", message=message)
    return None


@cache
def _needed() -> dict[str, list[str]]:
    return {
        definition["metadata"]["name"]: [path for path, _ in crd.fields(crd.schema_of(definition))]
        for definition in crd.definitions()
    }
