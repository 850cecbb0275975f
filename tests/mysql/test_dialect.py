"""Shapes, kinds and tags in MySQL's own syntax."""

import pytest

from dbsched_agent.engines.mysql import dialect


def read(sql):
    return dialect.read(sql.encode(), b"", 0)


def test_constants_comments_and_spacing_make_no_other_shape_but_names_do():
    shape = read("SELECT `a` FROM t WHERE b IN (1, 2) AND c = 'x'").shape
    assert read('select  `a` from t\n where b in (7) and c = "it\\"s" # so').shape == shape
    assert read("SELECT `a` FROM t WHERE b IN (?, ?, ?) AND c = 'o\\'k'").shape == shape
    assert read("SELECT `a 1` FROM t").shape != read("SELECT `a 2` FROM t").shape


def test_tags_come_from_comments_and_never_from_strings():
    assert read("SELECT '/*job:a*/' /*route='%2Fpay'*/ #team:x").tags == {
        "route": "/pay",
        "team": "x",
    }


@pytest.mark.parametrize(
    ("sql", "maintains"),
    [
        ("OPTIMIZE NO_WRITE_TO_BINLOG TABLE t", True),
        ("/* x */ CREATE FULLTEXT INDEX i ON t (c)", True),
        ("ANALYZE SELECT * FROM t", False),
        ("SELECT 'optimize table'", False),
    ],
)
def test_maintenance_is_known_by_its_first_words(sql, maintains):
    assert read(sql).maintains is maintains


def test_a_distance_function_makes_a_search():
    assert read("SELECT id FROM t ORDER BY VEC_DISTANCE_COSINE(v, x'00') LIMIT 5").searches
    assert not read("SELECT a <=> b FROM t").searches


@pytest.mark.parametrize(
    ("sql", "may_write"),
    [
        (b"/* report */ SELECT REPLACE(note, 'update', ''), `last_update` FROM t", False),
        (b"WITH a AS (SELECT 1) SELECT * FROM a", False),
        (b"SELECT * FROM t FOR UPDATE", True),
        (b"SELECT * FROM t LOCK IN SHARE MODE", True),
        (b"WITH a AS (SELECT 1) DELETE FROM t", True),
        (b"CALL monthly()", True),
        (b"", True),
    ],
)
def test_only_a_plain_select_is_taken_for_a_reader(sql, may_write):
    assert dialect.read(sql, b"", 0).may_write is may_write
