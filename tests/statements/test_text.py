"""What is read from a statement's text, as drivers and ORMs really send it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dbsched_agent.engines.postgresql import dialect


def read(sql, query_id=0):
    whole = sql.encode()
    return dialect.read(whole[:4095], whole[-1023:] if len(whole) > 4094 else b"", query_id)


@pytest.mark.parametrize(
    "variant",
    [
        "SELECT * FROM orders WHERE id IN (7, 8, 9) AND note = 'it''s -- /* here'",
        "select *\n  from orders\twhere id in (-1.5e3) and note = E'a\\'b';",
        "SELECT * FROM orders WHERE id IN ($1,$2) AND note = $3",
        "SELECT * FROM orders WHERE id IN (1) AND note = $x$ ' $$ $x$",
        "/*application:shop*/ SELECT * FROM orders WHERE id IN (1) AND note = ''",
        "-- name: ListOrders :many\nSELECT * FROM orders WHERE id IN (1) AND note = ''",
        "SELECT * FROM orders WHERE id IN (1) AND note = '' /*traceparent='00-4bf9'*/;",
    ],
)
def test_constants_comments_case_and_spacing_do_not_change_a_shape(variant):
    assert read(variant).shape == read("SELECT * FROM orders WHERE id IN (1) AND note = 'a'").shape


def test_other_statements_have_other_shapes():
    statements = [
        "SELECT a FROM t1",
        "SELECT a FROM t2",
        'SELECT a FROM "t 1"',
        'SELECT a FROM "t 2"',
        "SELECT a FROM t1 WHERE b = 1",
        "SELECT a FROM t1 WHERE b > 1",
    ]
    assert len({read(each).shape for each in statements}) == len(statements)


def test_a_comment_changes_no_shape_where_no_constant_stands_beside_it():
    assert read("SELECT a FROM t /*x*/").shape == read("/*y*/SELECT a FROM t").shape


def test_rows_of_values_are_one_shape_however_many():
    one, many = "INSERT INTO t VALUES (1, 'a')", "INSERT INTO t VALUES (1, 'a'), (2, 'b'),(3, '')"
    assert read(one).shape == read(many).shape


def test_the_servers_own_id_is_the_shape_where_it_has_one():
    assert read("SELECT 1", query_id=-4312097311).shape == "-4312097311"


@pytest.mark.parametrize(
    ("sql", "tags"),
    [
        (
            "SELECT 1 /*action='list',route='%2Fexports%2F1'*/;",
            {"action": "list", "route": "/exports/1"},
        ),
        (
            "/*application:Shop,line:app/a.rb:5*/ SELECT 1",
            {"application": "Shop", "line": "app/a.rb:5"},
        ),
        ("SELECT 1 /* job='it\\'s' */", {"job": "it's"}),
        ("SELECT 1 -- job:export", {"job": "export"}),
        ("SELECT '/*route=''x''*/'", {}),
        (f"SELECT {'a, ' * 3000}1 /*route='%2Fend'*/", {"route": "/end"}),
    ],
)
def test_tags_come_from_comments_alone(sql, tags):
    assert read(sql).tags == tags


@pytest.mark.parametrize(
    ("sql", "facts"),
    [
        ("SELECT updated_at FROM t /* update */ WHERE a = 'delete <-> b'", ""),
        ("/*a*/ -- b\n (SELECT v <-> $1 FROM t) /*c*/", "searches"),
        ("SELECT * FROM t FOR UPDATE", "may_write"),
        ("WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone", "may_write"),
        ("/*job:nightly*/ vacuum t", "may_write maintains"),
        ("CREATE  UNIQUE\nINDEX ON t (a)", "may_write maintains"),
    ],
)
def test_its_kind_is_told_behind_comments(sql, facts):
    said = read(sql)
    assert [
        name for name in ("may_write", "maintains", "searches") if getattr(said, name)
    ] == facts.split()


@settings(max_examples=300, derandomize=True)
@given(
    st.lists(
        st.sampled_from(
            [b"'", b'"', b"/*", b"*/", b"--", b"$a$", b"\\", b"e", b"\xff", b"k:", b"='", b"\n"]
        )
    )
)
def test_any_bytes_have_a_shape_that_a_rule_could_name(parts):
    said = dialect.read(b"".join(parts), b"".join(reversed(parts)), 0)
    assert -(2**63) <= int(said.shape) < 2**63
    assert all(isinstance(value, str) for value in said.tags.values())
