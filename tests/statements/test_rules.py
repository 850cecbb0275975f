"""Rules on statements among rules on sessions, and the mark at which statements are looked at."""

from dbsched_agent.engines.postgresql.dialect import read
from dbsched_agent.engines.rules import Identity, Rules
from dbsched_agent.engines.statements.sensing import MOST_IN_VAIN_PER_S, RELAX_AFTER_S, FirstMark
from dbsched_agent.engines.statements.tracker import Running
from dbsched_agent.engines.statements.verdicts import Client, Judge
from dbsched_api.classes import WorkClass
from dbsched_control.plan import Work
from dbsched_control.shapes import EARLY_S, Shape
from dbsched_control.snapshot import DemotionLimit
from testbed.observed import entry

APP = Identity("postgres", "postgres", "app", "shop", "web")
BY_USER = {"class": "olap", "user": "app"}


def match(rules, comment=None, query_id=0):
    text = comment is not None and read(f"SELECT 1 /*{comment}*/".encode(), b"", query_id)
    matched = set()
    found = Rules(entry("postgresql", rules=rules).rules, matched).match(APP, 0.01, text or None)
    return found and found.work_class, matched


def test_all_of_a_rules_tags_must_match():
    rules = [{"class": "background", "tags": {"job": "export-*", "env": "prod"}}]
    assert match(rules, "job:export-1,env:prod,host:a") == ("background", {0})
    assert match(rules, "job:export-1") == match(rules, "job:import,env:prod") == (None, set())


def test_a_statement_that_misses_a_rule_goes_on_to_the_next():
    rules = [{"class": "background", "queryId": "-5"}, BY_USER]
    assert [match(rules, "", each)[0] for each in (-5, 5)] == ["background", "olap"]


def test_a_session_is_not_demoted_as_a_whole_if_some_of_its_statements_are_urgent():
    assert match([{"class": "oltp", "tags": {"route": "/pay"}}, BY_USER])[0] is None
    assert match([{"class": "background", "tags": {"job": "*"}}, BY_USER])[0] == "olap"


def test_a_base_backup_is_listed_as_slow_and_a_standbys_endless_stream_is_not():
    judge = Judge(entry("postgresql"), Rules((), set()))

    def described(command):
        running = Running(7, read(command, b"", 0), Shape(), "standby", 1, 0.0, False, cpu_s=9.0)
        return judge.describe(running, None, 60.0)

    assert "never yield" in described(b"BASE_BACKUP (LABEL 'nightly')").cause
    assert described(b'START_REPLICATION SLOT "standby" 0/3000000 TIMELINE 1') is None


def test_a_session_that_a_rule_classes_is_a_writer_as_soon_as_it_has_written():
    spec = entry("postgresql", rules=[BY_USER])
    judge = Judge(spec, Rules(spec.rules, set()))
    client = Client(APP, Work(WorkClass.OLAP.rank, DemotionLimit.READER, False))
    running = Running(7, read(b"CALL audit()", b"", 0), Shape(), "web", 1, 0.0, True, sampled=False)
    assert judge.work(running, client).demotion_limit == DemotionLimit.READER
    running.has_xid = True
    assert judge.work(running, client).demotion_limit == DemotionLimit.WRITER


def test_the_first_mark_rises_at_once_under_events_in_vain_and_comes_back_slowly():
    mark = FirstMark()
    for now_s in (1, 2):
        mark.in_vain = 2 * MOST_IN_VAIN_PER_S
        mark.update(now_s, 1.0)
    mark.update(3, 1.0)
    assert mark.cpu_s == 4 * EARLY_S
    for now_s in range(4, round(5 * RELAX_AFTER_S)):
        mark.update(now_s, 1.0)
    assert mark.cpu_s == EARLY_S
