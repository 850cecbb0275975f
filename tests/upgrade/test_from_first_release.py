"""What the first release has stored survives an upgrade to this checkout, and stays in force."""

import zipfile

import pytest

from dbsched_agent.inputs.last_stable import LastStable
from dbsched_agent.state import StateDir
from dbsched_api.bundle import EARLIER_BUILTINS, builtin_digest
from dbsched_api.live import read_history
from dbsched_api.trace import read_trace
from testbed import releases
from testbed.cgroups import Node, why_unavailable
from testbed.cluster.control_plane import control_plane
from testbed.cluster.kube import eventually
from testbed.janitor import Janitor
from tests.upgrade.site import HOME, NODE, POLICY, Site, Workload, stop

pytestmark = pytest.mark.slow

ARCHIVES = {"/history": read_history, "/trace": read_trace}


@pytest.fixture
def site(tmp_path):
    """With an API server of its own, which has never seen this checkout's CRDs."""
    if reason := why_unavailable():
        pytest.skip(reason)
    with Node() as node, control_plane() as plane, Janitor() as janitor:
        site = Site(janitor, plane, Workload(node, tmp_path))
        yield site
        print(site.logs())


def spec(p99, steps):
    def entry(name, work_class, **fields):
        own = {"name": name, "namespace": "default", "podSelector": {"matchLabels": {"app": name}}}
        return own | {"engine": "generic", "class": work_class} | fields

    rules = [{"class": "olap", "processName": "report"}]
    orders = entry("orders", "oltp", rules=rules, slo={"oltp": {"p99": p99}})
    databases = [orders, entry("etl", "background")]
    return {"mode": "Enforce", "databases": databases, "rollout": {"steps": steps}}


def stored_objects(site):
    """The revisions and the copies of their models."""
    revisions = site.plane.items("controllerrevisions", HOME)
    models = [each for each in site.plane.items("configmaps", HOME) if "binaryData" in each]
    return {
        each["metadata"]["name"]: (each["metadata"]["uid"], each.get("data") or each["binaryData"])
        for each in revisions + models
    }


def test_status_revisions_journal_history_and_trace_survive_and_stay_enforced(site):
    workload = site.workload
    site.install(releases.install(releases.FIRST))
    site.start_operator()
    revisions = []
    for p99 in ("100ms", "50ms"):
        site.apply(**spec(p99, steps=[]))
        site.start_agent()
        revisions.append(site.until_phase("Healthy")["stableRevision"])
        site.until_enforcing(revisions[-1])
        eventually(lambda: all(map(site.records, ARCHIVES)), "something to record")
        stop(site.agent)  # It files its records as it stops, and seals those of the run before.
    earlier, stable = revisions
    assert earlier != stable
    settled = stored_objects(site)
    assert len(settled) == 3, "two revisions and a model"

    site.start_agent()
    site.apply(**spec("20ms", steps=[{"pause": {}}]))
    site.until_enforcing(stable)
    before = site.until_phase("Paused")
    eventually(lambda: site.live()["model"] in EARLIER_BUILTINS, "the model")
    # The last record is still being summed up, and dies with the agent.
    filed = {
        path: eventually(lambda path=path: (r := site.records(path))[2:] and r[:-1], path)
        for path in ARCHIVES
    }
    site.kill_agent_while_it_enforces()
    stop(site.operator)
    assert workload.enforced(), "only the journal knows the baselines now"

    site.install(releases.checkout())

    # With nobody to ask, the new agent goes by the old one's state folder.
    remembered = LastStable(StateDir(site.folder / "state")).remembered.spec.stable
    assert not any(entry.short_slices for entry in remembered.databases)
    site.start_agent(api_server_away=True)
    site.until_enforcing(stable)
    until_rules_stands_in(site, "BuiltinReplaced")
    stop(site.agent)
    assert workload.settings() == workload.baseline

    # This edit changes no revision, and shows when the status is the new operator's.
    site.plane.patch("schedulingpolicy", POLICY, {"spec": {"nodeSelector": {}}})
    site.start_operator()
    site.start_agent()
    after = site.until_phase("Paused")
    assert after["stableRevision"] == stable
    assert all(record in after["history"] for record in before["history"])
    # A new built-in model or a new default makes a new candidate, which waits at the same pause.
    same = after["candidateRevision"] == before["candidateRevision"]
    kept = ("step", "steps", "trial", "stepStartedAt") if same else ("step", "steps")
    assert [after["progress"][key] for key in kept] == [before["progress"][key] for key in kept]
    assert settled.items() <= stored_objects(site).items()
    site.until_enforcing(stable)
    for path, records in filed.items():
        assert site.records(path)[: len(records)] == records
        read = ARCHIVES[path](site.get(path))[: len(records)]
        assert [each.model_dump(mode="json", exclude_unset=True) for each in read] == records
    assert stable in site.dbsched("status")
    eventually(lambda: {each["version"] for each in site.records("/trace")} == {1, 2}, "a frame")

    def shadowed():
        assert site.live()["revision"] == stable
        status = site.status()
        return status.get("phase") == "Paused" and status.get("shadow", {}).get("ticks")

    steps = [{"shadow": {"duration": "1s"}}, {"pause": {}}]
    site.plane.patch("schedulingpolicy", POLICY, {"spec": {"rollout": {"steps": steps}}})
    eventually(shadowed, "the new built-in model to pass its shadow")
    site.dbsched("promote")

    def promoted():
        live = site.live()
        assert live["revision"] in (stable, after["candidateRevision"])
        return live["model"] == builtin_digest() and not model_problems(live)

    eventually(promoted, "the new built-in model to be in force")

    site.dbsched("rollback", "--to", earlier, "--timeout=2m")
    site.until_enforcing(earlier)
    until_rules_stands_in(site, "BuiltinReplaced")
    assert site.plane.get("nodeschedule", NODE)["status"]["stableRevision"] == earlier
    stop(site.agent)
    assert workload.settings() == workload.baseline
    assert "Traceback" not in site.logs()


def test_new_defaults_come_by_a_rollout_and_the_old_agent_enforces_until_it_is_replaced(site):
    site.install(releases.install(releases.FIRST))
    site.start_operator()
    policy = spec("100ms", steps=[]) | {"model": {"builtin": "rules"}}
    # An entry in Shadow gets the defaults with no rollout.
    watched = {"name": "users", "engine": "postgresql", "mode": "Shadow"}
    policy["databases"].append(policy["databases"][0] | watched | {"rules": []})
    site.apply(**policy)
    site.start_agent()
    old = site.until_phase("Healthy")["stableRevision"]
    site.until_enforcing(old)

    def schedule():
        return site.plane.get("nodeschedule", NODE)

    def edit(**fields):
        site.plane.patch("schedulingpolicy", POLICY, {"spec": fields})

    def entries(revision):
        return [(e.get("slowStatements"), e.get("shortSlices")) for e in revision["databases"]]

    before = schedule()
    # Helm replaces the CRDs while the old operator still runs.
    site.install(releases.checkout())
    eventually(
        lambda: site.plane.kubectl("explain", "dbpolicy.spec.databases.shortSlices"), "the new CRD"
    )
    edit(rollout={"steps": [{"shadow": {"duration": "1s"}}, {"pause": {}}]})
    assert eventually(site.status, "the old operator's status")["phase"] == "Healthy"

    stop(site.operator)
    site.start_operator()
    assert "waits for the agent" in site.until_phase("Progressing")["message"]
    after = schedule()
    assert [after["metadata"][key] for key in ("uid", "generation")] == [
        before["metadata"][key] for key in ("uid", "generation")
    ], "the old agent was never told anything new"
    site.until_enforcing(old)

    stop(site.agent)
    site.start_agent()
    paused, given = site.until_phase("Paused"), schedule()["spec"]
    assert (paused["stableRevision"], given["stable"]["revision"]) == (old, old)
    assert entries(given["stable"]) == [(None, None), (None, None), ("Yield", True)]
    assert entries(given["candidate"]["policy"]) == [(None, True), (None, None), ("Yield", True)]

    policy["databases"][0]["shortSlices"] = False
    edit(databases=policy["databases"])
    assert site.until_phase("Healthy")["stableRevision"] == old
    del policy["databases"][0]["shortSlices"]
    edit(databases=policy["databases"])
    new = site.until_phase("Paused")["candidateRevision"]
    site.dbsched("promote")
    site.until_enforcing(new)
    site.dbsched("rollback", "--to", old, "--timeout=2m")
    site.until_enforcing(old)
    assert entries(schedule()["spec"]["stable"])[0] == (None, None)
    assert "ScheduleUnreadable" not in site.logs()
    assert "Traceback" not in site.logs()


def test_a_users_own_bundle_gives_way_to_rules_and_the_policy_can_still_be_edited(site):
    release = releases.install(releases.FIRST)
    site.install(release)
    # With a comment it has another digest, as an adapted one has.
    own = release.source / "api/dbsched_api/hdrl.bundle"
    with zipfile.ZipFile(own, "a") as archive:
        archive.comment = b"adapted"
    site.plane.kubectl("create", "configmap", "own", "-n", HOME, f"--from-file={own}")
    site.start_operator()
    policy = spec("100ms", steps=[]) | {"model": {"configMap": {"name": "own"}}}
    site.apply(**policy)
    site.start_agent()
    old = site.until_phase("Healthy")["stableRevision"]
    site.until_enforcing(old)
    stop(site.agent)
    stop(site.operator)

    site.install(releases.checkout())
    site.start_agent(api_server_away=True)
    site.until_enforcing(old)
    until_rules_stands_in(site, "ModelOutdated")
    stop(site.agent)

    site.start_operator()
    site.start_agent()
    site.apply(**policy | spec("50ms", steps=[{"shadow": {"duration": "1s"}}]))
    status = site.until_phase("Healthy")
    assert status["stableRevision"] != old
    site.until_enforcing(status["stableRevision"])
    until_rules_stands_in(site, "ModelOutdated")
    [degraded] = (each for each in status["conditions"] if each["type"] == "Degraded")
    assert degraded["reason"] == "ModelOutdated"
    assert "run dbsched adapt again on the same traces" in degraded["message"]
    assert "Traceback" not in site.logs()


def model_problems(live):
    reasons = (each["reason"] for each in live["problems"])
    return [each for each in reasons if each.startswith(("Model", "Builtin"))]


def until_rules_stands_in(site, reason):
    def stands_in():
        return (live := site.live())["model"] == "rules" and model_problems(live) == [reason]

    eventually(stands_in, f"rules to decide, with {reason}")
