"""Switchovers and failovers of a real Patroni pair, under real agents and the real operator."""

import time

import pytest

from testbed import patroni
from testbed.cgroups import Node
from tests.agent.harness import entry
from tests.agent.shop import SPIN
from tests.operator.builders import canary

pytestmark = pytest.mark.slow

RULES = [
    {"class": "background", "user": "postgres"},
    {"class": "background", "application": "Patroni*"},
    {"class": "background", "processName": "python*"},
    {"class": "background", "processName": "pg_*"},
    {"class": "olap", "user": "analyst"},
]
"""All but the last match something of Patroni's."""
KERNEL = {"slowStatements": "Ignore", "shortSlices": False}
"""With these, nothing protects the primary's transactions from its reports."""


class Orders:
    """A member on each node, beside an oltp pod that wants all of the CPU's weight."""

    def __init__(self, site):
        self.site, self.labels, pods = site, patroni.labels(), []
        self.name, self.webs = self.labels["cluster-name"], []
        for number, address in enumerate(patroni.ADDRESSES, 1):
            node = site.add_node(f"node{number}")
            pods.append(node.add_pod(f"node{number}-orders", labels=self.labels, ip=address))
            self.webs.append(node.add_pod(f"node{number}-web", labels={"app": "web"}))
        site.start_agents()
        clients = site.enter_context(Node()).add_pod("clients").main
        self.pair = site.enter_context(patroni.Pair(site.plane, pods, clients))
        site.add_secret(self.name, self.pair.secret)
        self.checks = site.enter_context(patroni.HealthChecks(self.pair))

    def entry(self, name="orders", work_class="oltp", role=None, **fields):
        defaults = {
            "engine": "postgresql",
            "podSelector": {"matchLabels": self.labels | ({"role": role} if role else {})},
            "connection": {"secretName": self.name, "port": self.pair.port},
            "rules": RULES,
            "slo": {"oltp": {"p99": "20ms"}},
        }
        return entry(name, work_class, **defaults | fields)

    def one_entry(self, **fields):
        return [self.entry(**fields)]

    def by_role(self, **fields):
        return [self.entry(role="primary", **fields), self.entry("reads", "olap", "replica")]

    def enforce(self, databases):
        self.site.apply(databases, steps=[])
        stable = self.site.until_over()["stableRevision"]
        self.site.until_warm()
        return stable

    def node_of(self, member):
        return member.pod.name.removesuffix("-orders")

    def until_protected(self):
        primary, since_s = self.pair.primary, time.monotonic()
        agent = self.site.agents[self.node_of(primary)]
        agent.wait_until(lambda: primary.is_protected(agent.live()), "a protected primary")
        print(f"{primary.pod.name} was protected after {time.monotonic() - since_s:.1f} s")

    def switch_over(self):
        self.pair.switch_over()

    def fail_over(self):
        self.pair.fail_over()
        self.pair.replica.start()
        self.site.restarted(self.pair.replica.pod)

    def until_on_trial(self, member):
        def tried():
            status = self.site.status()
            assert status.get("phase") not in ("Healthy", "RolledBack"), status["message"]
            windows = self.site.windows(self.node_of(member))
            return status and any(window["arm"] == "Candidate" for window in windows[-2:])

        self.site.until(tried, f"the candidate on {member.pod.name}")


@pytest.fixture
def orders(site):
    orders = Orders(site)
    yield orders
    assert orders.checks.seen >= {"process", "session", "weight"}
    assert not orders.checks.delayed


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


@pytest.mark.parametrize(
    ("layout", "change"),
    [
        (Orders.by_role, Orders.switch_over),
        full(Orders.by_role, Orders.fail_over),
        full(Orders.one_entry, Orders.switch_over),
        full(Orders.one_entry, Orders.fail_over),
    ],
)
def test_the_new_primary_is_protected_and_patroni_is_never_delayed(orders, layout, change):
    for web in orders.webs:
        web.spawn(["taskset", "--cpu-list", str(patroni.CPU), "sh", "-c", SPIN])
    orders.enforce([*layout(orders), entry("web", "oltp")])
    orders.until_protected()
    change(orders)
    orders.until_protected()

    replica = orders.pair.replica
    replica.until("/replica")
    agent = orders.site.agents[orders.node_of(replica)]
    agent.wait_until(lambda: "replica" in {pod.role for pod in agent.live().pods}, "the replica")
    assert orders.site.until_over()["phase"] == "Healthy"


@pytest.mark.full
def test_without_a_login_titles_show_which_sessions_are_patronis(orders):
    def demotes():
        return any(low for _, low in orders.pair.primary.priorities())

    orders.enforce(orders.one_entry(connection={}, rules=[RULES[0], RULES[-1]]))
    orders.site.until(demotes, "a demotion")
    orders.switch_over()
    orders.site.until(demotes, "a demotion on the new primary")
    orders.pair.replica.until("/replica")


@pytest.mark.full
@pytest.mark.parametrize("change", [Orders.switch_over, Orders.fail_over])
@pytest.mark.parametrize(
    ("layout", "stable", "candidate", "phase"),
    [
        (Orders.one_entry, KERNEL, {}, "Healthy"),
        (Orders.one_entry, {}, KERNEL, "RolledBack"),
        (Orders.by_role, KERNEL, {}, "Healthy"),
    ],
    ids=["good", "harmful", "good by role"],
)
def test_a_canary_follows_the_primary_and_is_judged_there(
    orders, change, layout, stable, candidate, phase
):
    site, pair = orders.site, orders.pair
    orders.enforce(layout(orders, **stable))
    site.apply(layout(orders, **candidate), steps=[canary(1, "20s")])
    orders.until_on_trial(pair.primary)
    change(orders)
    orders.until_on_trial(pair.primary)

    status = site.until_over()
    print(status["message"])
    assert status["phase"] == phase, status["message"]
    if phase == "Healthy":
        assert "orders primary oltp" in status["analysis"]["judged"]
    else:
        assert "over the SLO" in status["message"]
    orders.until_protected()
