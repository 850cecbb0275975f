"""Checks the installation itself."""

import re
from collections.abc import Iterator

from dbsched_api import crd
from dbsched_api.labels import AGENT_NAME
from dbsched_cli import stopping
from dbsched_cli.checkup.facts import Facts, Level, Note
from dbsched_cli.installation import OPERATOR_NAME

_POD_SECURITY = "pod-security.kubernetes.io/enforce"
_CPU_MANAGERS = {
    "koordlet": "Koordinator",
    "katalyst-agent": "Katalyst",
    "crane-agent": "Crane",
    "volcano-agent": "Volcano",
    "nri-resource-policy": "an NRI resource policy",
    "cri-resmgr": "CRI Resource Manager",
}


def examine(facts: Facts) -> Iterator[Note]:
    yield from facts.unread
    yield from _definitions(facts)
    yield from _operator(facts)
    yield from _admission(facts)
    yield from _rivals(facts)
    for key, why in sorted((facts.stops or {}).items()):
        message = f"{why}; to lift it: {stopping.clear_command(key)}"
        yield Note(Level.WARNING, "Stopped", stopping.subject(key), message)


def _definitions(facts: Facts) -> Iterator[Note]:
    for wanted in crd.definitions() if facts.crds else ():
        name = wanted["metadata"]["name"]
        served = facts.crds[name]
        if served is None:
            yield Note(Level.ERROR, "CrdMissing", name, "install the chart, or apply crds/")
            continue
        ours, theirs = (dict(crd.fields(crd.schema_of(each))).keys() for each in (wanted, served))
        if lacking := sorted(ours - theirs):
            message = f"it lacks {lacking[0]}: upgrade the chart, or apply crds/ of this release"
            yield Note(Level.ERROR, "CrdSkew", name, message)
        elif added := sorted(theirs - ours):
            message = f"it has {added[0]}, which this command does not know: upgrade the command"
            yield Note(Level.WARNING, "CrdSkew", name, message)
        else:
            yield Note(Level.OK, "Crd", name, "matches this release")


def _operator(facts: Facts) -> Iterator[Note]:
    if facts.operators is None:
        return
    if not facts.operators:
        message = f"{facts.home} has no Deployment {OPERATOR_NAME}; it must run outside the cluster"
        yield Note(Level.WARNING, "NoOperator", "operator", message)
    elif not facts.operators[0].get("status", {}).get("readyReplicas"):
        cure = f"kubectl -n {facts.home} describe pod -l app.kubernetes.io/component=operator"
        yield Note(Level.ERROR, "OperatorDown", "operator", f"no rollout can move; see {cure}")
    else:
        yield Note(Level.OK, "Operator", "operator", f"running in {facts.home}")


def _admission(facts: Facts) -> Iterator[Note]:
    if facts.namespace is None:
        return
    subject = f"namespace {facts.home}"
    level = facts.namespace["metadata"].get("labels", {}).get(_POD_SECURITY)
    wanting = any(
        status.get("currentNumberScheduled", 0) < status.get("desiredNumberScheduled", 0)
        for each in facts.daemon_sets or ()
        if (each["metadata"]["namespace"], each["metadata"]["name"]) == (facts.home, AGENT_NAME)
        for status in [each.get("status", {})]
    )
    # An Event outlives its cause by an hour, so it counts only while pods are still missing.
    refusal = facts.refusals[-1].get("message", "") if wanting and facts.refusals else ""
    # With no label the cluster's default applies, which shows only in a refusal.
    if level in ("baseline", "restricted") or (level is None and "PodSecurity" in refusal):
        cure = f"kubectl label --overwrite namespace {facts.home} {_POD_SECURITY}=privileged"
        yield Note(Level.ERROR, "PodSecurity", subject, f"Pod Security refuses agents; run: {cure}")
    elif refusal:
        yield Note(Level.ERROR, "AgentRefused", subject, f"agents cannot be created: {refusal}")
    else:
        yield Note(Level.OK, "PodSecurity", subject, "nothing is known to refuse the agents' pods")


def _rivals(facts: Facts) -> Iterator[Note]:
    for daemon_set in facts.daemon_sets or ():
        metadata = daemon_set["metadata"]
        known = re.search("|".join(_CPU_MANAGERS), metadata["name"])
        if known and daemon_set.get("status", {}).get("desiredNumberScheduled", 1):
            yield Note(
                Level.WARNING,
                "OtherCpuManager",
                f"{metadata['namespace']}/{metadata['name']}",
                f"{_CPU_MANAGERS[known[0]]} writes CPU settings too, and dbsched leaves alone any "
                "pod that it changes; keep it off the nodes that a policy selects",
            )
