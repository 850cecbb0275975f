"""The class of a session and how far it may be demoted."""

from dbsched_agent.engines.postgresql.queries import Row, Statement
from dbsched_agent.engines.postgresql.sessions import Session
from dbsched_agent.engines.postgresql.titles import Title
from dbsched_agent.engines.report import Label
from dbsched_agent.engines.rules import Identity, Rules
from dbsched_api.classes import WorkClass
from dbsched_api.database import Database, Rule
from dbsched_control.snapshot import Activity, DemotionLimit

SHARED_FOR_S = 1800.0
"""For how long sessions are left alone after one of them was seen to change class."""

FAILOVER_APPLICATIONS = ("patroni", "cnpg", "repmgr", "pgautofailover", "pg_autoctl", "stolon")
"""How the applications begin whose health checks decide on a failover."""
FAILOVER_ROLES = ("repmgr", "pgautofailover_monitor", "pgautofailover_replicator", "autoctl_node")
"""The roles of those that check from another pod."""

_MAINTENANCE_TAGS = ("VACUUM", "ANALYZE", "CREATE INDEX", "REINDEX", "CLUSTER")


def is_client(session: Session) -> bool:
    row = session.row
    return (
        row.backend_type == "client backend"
        and row.state not in (None, "disabled", "starting")
        and not _is_failover_agent(row)
    )


def _is_failover_agent(row: Row) -> bool:
    """Any client can take any application's name, so the server must vouch for it too."""
    if row.user in FAILOVER_ROLES:
        return True
    return row.local_superuser and row.application.lower().startswith(FAILOVER_APPLICATIONS)


def may_be_failover_agent(title: Title, pod_address: str, runs_one: bool) -> bool:
    """A title shows no application, so this goes by where such a session comes from and to."""
    local = title.address in ("", "127.0.0.1", "::1", "localhost", pod_address)
    return title.user in FAILOVER_ROLES or (runs_one and local and title.database == "postgres")


def identity(row: Row) -> Identity:
    return Identity("postgres", "postgres", row.user, row.database, row.application)


def class_client(
    entry: Database, rules: Rules, session: Session, now: float, by_poll: bool = True
) -> tuple[Label, bool]:
    """Identity comes first. Failing that, and `by_poll`, the statement or its CPU time decides.

    Also says whether it serves work of several classes, as a pool's connections do.
    """
    row = session.row
    who = identity(row)
    rule = rules.match(who, session.cpu_s if by_poll else None)
    own_rule = rules.match(who) if rule and rule.cpu_time_over else rule
    own_class = own_rule.work_class if own_rule else entry.work_class
    demotion_limit = DemotionLimit.WRITER
    if rule and not rule.cpu_time_over:
        work_class = own_class
        demotion_limit = DemotionLimit.WRITER if session.has_written(now) else DemotionLimit.READER
    elif by_poll and session.active and row.statement == Statement.MAINTENANCE:
        work_class = WorkClass.BACKGROUND
    elif rule:
        work_class = rule.work_class
    else:
        work_class = WorkClass.VECTOR if session.searches else own_class

    changes_class = work_class != own_class and _urgent(own_rule) and session.runs_transactions(now)
    for application, until in session.former_applications.items():
        if now - until < SHARED_FOR_S:
            then = rules.match(who._replace(application=application))
            differs = (then.work_class if then else entry.work_class) != own_class
            changes_class |= differs and (_urgent(then) or _urgent(own_rule))
    return Label(work_class, demotion_limit), changes_class


def _urgent(rule: Rule | None) -> bool:
    """A client that moves between two rules for reports must not escape from both."""
    return rule is None or rule.work_class.latency_bound


def class_autovacuum(session: Session) -> Label:
    ordinary = session.row.statement == Statement.MAINTENANCE
    return Label(WorkClass.BACKGROUND, DemotionLimit.WRITER if ordinary else DemotionLimit.FIXED)


def class_title(entry: Database, rules: Rules, title: Title, by_poll: bool = True) -> Label | None:
    """A title shows neither a transaction id nor that a vacuum is against wraparound."""
    if title.kind == "autovacuum":
        return Label(WorkClass.BACKGROUND, DemotionLimit.FIXED)
    if title.kind == "held-up replay":
        return Label(entry.work_class, DemotionLimit.FIXED, Activity.LWLOCK_WAIT)
    if title.kind != "client":
        return None
    activity = Activity.ACTIVE if title.activity else Activity.UNKNOWN
    if title.activity.startswith("idle"):
        activity = Activity.IDLE
    elif title.activity.endswith("waiting"):
        activity = Activity.LOCK_WAIT
    if rule := rules.match(Identity("postgres", "postgres", title.user, title.database)):
        return Label(rule.work_class, DemotionLimit.WRITER, activity)
    if by_poll and title.activity.startswith(_MAINTENANCE_TAGS):
        return Label(WorkClass.BACKGROUND, DemotionLimit.WRITER, activity)
    return Label(entry.work_class, DemotionLimit.FIXED, activity)
