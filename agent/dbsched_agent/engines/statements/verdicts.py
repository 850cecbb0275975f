"""One revision's class for a statement that the sensor has told of."""

from collections.abc import Container
from typing import NamedTuple

from dbsched_agent.engines.operations import late_after_s
from dbsched_agent.engines.report import Caller, SlowStatement
from dbsched_agent.engines.rules import Identity, Rules, why_classed
from dbsched_agent.engines.statements.tracker import Running
from dbsched_api.classes import CLASSES, WorkClass
from dbsched_api.database import Database, SlowStatements
from dbsched_control.plan import Work
from dbsched_control.shapes import slow_after_s
from dbsched_control.signals.groups import RANKS
from dbsched_control.snapshot import DemotionLimit

_OLAP, _BACKGROUND = WorkClass.OLAP, WorkClass.BACKGROUND


class Client(NamedTuple):
    who: Identity
    work: Work
    """The session's own, between statements."""

    def caller(self, statement: Running | None) -> Caller:
        if statement is None:
            return Caller(self.who.user, self.who.application)
        said = statement.text
        return Caller(self.who.user, statement.application, said.shape, said.kept_tags)


class Verdict(NamedTuple):
    work_class: WorkClass
    counted_as: WorkClass
    """The class in whose latency its transaction counts."""
    cause: str
    slow_after_s: float | None = None
    """None where its CPU time does not decide."""


class Judge:
    def __init__(self, entry: Database, rules: Rules) -> None:
        self._entry, self._rules = entry, rules
        self.yields = entry.slow_statements is SlowStatements.YIELD
        self.schedules = self.yields or any(rule.needs_sensor for rule in entry.rules)
        """Otherwise its verdicts only class operations, and polls class threads."""
        slo_s = self._slo_s = entry.slo.p99_s()
        self.slow_s = {each: slow_after_s(slo_s.get(each)) for each in CLASSES}
        limits_s = {rule.cpu_time_over.seconds for rule in entry.rules if rule.cpu_time_over}
        self.marks_s = {self.slow_s[each] for each in CLASSES if each.latency_bound} | limits_s
        """The CPU times at which a verdict may change."""
        self.brief_s = min({self.slow_s[entry.work_class], *limits_s})

    def late_s(self, work_class: WorkClass) -> float:
        return late_after_s(work_class, self._slo_s)

    def __call__(self, statement: Running, client: Client) -> Verdict:
        """A rule that names a class wins. Failing one, the statement's kind or its CPU decides."""
        said, cpu_s, entry = statement.text, statement.cpu_s, self._entry
        if statement.sampled:
            return Verdict(own := CLASSES[client.work.rank], own, "it has only just begun")
        rule = None
        if entry.rules:
            who = client.who._replace(application=statement.application)
            rule = self._rules.match(who, cpu_s, said)
        if said.maintains and (not rule or rule.cpu_time_over):
            return Verdict(_BACKGROUND, _BACKGROUND, "it is maintenance")
        if rule:
            return Verdict(rule.work_class, rule.work_class, why_classed(entry, rule))
        own = WorkClass.VECTOR if said.searches else entry.work_class
        after_s, shape = self.slow_s[own], statement.shape
        if not own.latency_bound:
            return Verdict(own, own, why_classed(entry, None))
        if not shape.is_slow(cpu_s, after_s):
            return Verdict(own, own, "it is a search" if said.searches else "it is brief", after_s)
        if not self.yields:
            return Verdict(own, own, "its entry has slowStatements: Ignore", after_s)
        if shape.was_fast(after_s):
            return Verdict(_OLAP, own, "it is slow, though its shape was fast", after_s)
        if cpu_s <= after_s:
            return Verdict(_OLAP, own, "its shape is always slow", after_s)
        return Verdict(_OLAP, _OLAP, "it has used too much CPU to be on time", after_s)

    def work(self, statement: Running, client: Client, ordered: Container[int] = RANKS) -> Work:
        """It is scheduled by itself if it has a class of its own, or one that is `ordered`."""
        work_class = self(statement, client).work_class
        # A session that may not be demoted as a whole can still be, a statement at a time.
        apart = self.yields or not client.work.demotion_limit
        apart &= not (work_class.latency_bound or statement.sampled)
        if work_class.rank == client.work.rank and not apart:
            return client.work
        limit = DemotionLimit.WRITER if statement.writes else DemotionLimit.READER
        if work_class.rank != client.work.rank:
            return Work(work_class.rank, limit, True)
        # Where a rule has classed the session, only a write that has happened makes it a writer.
        own_limit = limit if statement.has_xid else client.work.demotion_limit or limit
        return Work(work_class.rank, own_limit, work_class.rank in ordered)

    def describe(
        self, statement: Running, client: Client | None, now_s: float
    ) -> SlowStatement | None:
        """If a person might expect it to yield, whether it does or not."""
        if statement.text.replicates:
            return None  # It lasts as long as its standby does.
        if client:
            work_class, _, cause, _ = self(statement, client)
        else:
            work_class = self._entry.work_class
            cause = "replication, failover agents and the server's own workers never yield"
        by_statement = client and self.work(statement, client).by_statement
        if not (by_statement or statement.cpu_s > self.slow_s[work_class]):
            return None
        age_s = max(now_s - statement.began_s, 0.0)
        return SlowStatement(statement.session, work_class, statement.cpu_s, age_s, cause)
