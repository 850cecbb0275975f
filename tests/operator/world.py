"""The operator's pure plan and simulated agents, on virtual time.

Between passes nothing is kept but JSON, as in the API server, so every pass is a fresh operator.
"""

import json

from dbsched_api.policy_file import parse_policy
from dbsched_api.policy_status import PolicyStatus
from dbsched_api.revision import Revision
from dbsched_api.schedule import ScheduleSpec
from dbsched_operator import schedules
from dbsched_operator.fleet import Fleet, Node, silence_s
from dbsched_operator.plan import Inputs, plan
from testbed.reports import SimulatedAgent

STEP_S = 10


class World:
    def __init__(self, document, nodes=3):
        self.document = document
        self.document["metadata"] |= {"uid": "uid", "generation": 0}
        self.last_spec = None
        self.now_s = 1_800_000_000.0
        self.watching_since_s = 0.0
        self.status = PolicyStatus()
        self.stored, self.harm, self.stops, self.extra_inputs = {}, {}, {}, {}
        self.agents, self.labels, self.schedules, self.reports = {}, {}, {}, {}
        self.silent, self.off, self.events = set(), set(), []
        self.enforced_on = {}
        """By revision, every node that was ever told to put it in force."""
        for _ in range(nodes):
            self.join()

    @property
    def spec(self):
        return self.document["spec"]

    def join(self, hosts=None, labels=None):
        name = f"node{len(self.labels) + 1}"
        self.agents[name] = SimulatedAgent(len(self.labels), self.harm, hosts)
        self.labels[name] = labels or {}
        return name

    def edit(self, p99):
        """Change behaviour, and return the new revision."""
        self.spec["databases"][0]["slo"] = {"oltp": {"p99": p99}}
        return self.revision()

    def revision(self):
        digest = self.extra_inputs.get("model_digest")
        return Revision.of(parse_policy(self.document).spec, digest).name

    def given(self, node):
        return ScheduleSpec.model_validate(self.schedules[node]["spec"])

    def canaries(self):
        held = {node: self.given(node).candidate for node in self.agents if node in self.schedules}
        return {n for n, c in held.items() if c and c.role == "Canary" and c.held_at(self.now_s)}

    def condition(self, kind):
        return next(c for c in self.status.conditions if c.type == kind)

    def reasons(self):
        return [event.reason for event in self.events]

    def reconcile(self, die_before_schedules=False):
        if (spec := json.dumps(self.spec)) != self.last_spec:
            self.last_spec = spec
            self.document["metadata"]["generation"] += 1
        policy = parse_policy(self.document).model_copy(update={"status": self.status})
        nodes = {name: self._node(name) for name in self.agents}
        quiet_s = silence_s(policy.spec.rollout.analysis)
        fleet = Fleet([*nodes.values()], self.now_s, quiet_s, self.watching_since_s, self.stops)
        planned = plan(Inputs(policy, fleet, self.stored, **self.extra_inputs))
        self.stored = dict(planned.revisions)
        self.status = PolicyStatus.model_validate_json(planned.status.model_dump_json())
        self.events += planned.events
        writes = [] if die_before_schedules else list(schedules.due(nodes, planned.orders, {}))
        for write in writes:
            self._write(write)
        return len(writes)

    def report(self):
        for name, agent in self.agents.items():
            if name in self.schedules and name not in self.silent:
                generation = self.schedules[name]["metadata"]["generation"]
                self.reports[name] = agent.report(self.given(name), generation, self.now_s)

    def run(self, seconds):
        for _ in range(seconds // STEP_S):
            self.now_s += STEP_S
            self.report()
            self.reconcile()

    def until(self, phase, limit_s=1800):
        return self.until_true(lambda: self.status.phase == phase, limit_s)

    def until_true(self, holds, limit_s=1800):
        """Returns how long it took."""
        start_s = self.now_s
        self.reconcile()
        while not holds():
            assert self.now_s - start_s < limit_s, f"{self.status.phase}: {self.status.message}"
            self.run(STEP_S)
        return self.now_s - start_s

    def _node(self, name):
        given = schedules.given_by(self.schedules[name]) if name in self.schedules else None
        return Node(name, self.labels[name], name in self.off, given, self.reports.get(name))

    def _write(self, write):
        node, schedule = write.node, json.loads(json.dumps(write.manifest()))
        schedule["metadata"]["generation"] = node.given.generation + 1 if node.given else 1
        self.schedules[node.name] = schedule
        spec = self.given(node.name)
        canary = spec.candidate and spec.candidate.role == "Canary"
        for policy in (spec.stable, *([spec.candidate.policy] if canary else [])):
            if any(entry.mode == "Enforce" for entry in policy.databases):
                self.enforced_on.setdefault(policy.revision, set()).add(node.name)


def settled(document, nodes=3):
    """A world whose first revision is stable everywhere, and whose nodes have a past."""
    rollout, document["spec"]["rollout"] = document["spec"]["rollout"], {"steps": []}
    world = World(document, nodes)
    world.until("Healthy")
    world.run(60)
    world.spec["rollout"] = rollout
    world.events.clear()
    return world
