import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import psycopg
import pytest

from pointsman.rules import sql
from pointsman.rules.sql import sql_is_read, sql_summary


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


COMMON_READS = [
    *lines("""
    SELECT 1
    select * from orders;
    select 1; select 2;;
    select o.id, u.name from orders o left join users u on (u.id = o.user_id) order by 1 limit 5 offset 1
    select * from orders join users using (id) where (total > 1 or total < -1) and not (id in (1, 2))
    with big as (select * from orders where total > 5) select count(*), sum(total), avg(total) from big
    with recursive n(i) as (values (1) union all select i + 1 from n where i < 5) select i from n
    with a as materialized (select 1) select * from a
    select row_number() over (partition by (user_id) order by id), lag(id) over w from orders window w as ()
    select count(distinct user_id), count(*) filter (where total > 1) from orders group by id having (1 = 1)
    select upper(name), coalesce(name, ''), substr(name, 1, 2), trim(name), replace(name, 'a', 'b') from users
    select cast(total as numeric(10, 2)), case when (id = 1) then (2) else (3) end from orders
    select 1 where exists (select 1 from users) union select 2 except select 3
    select 'delete from orders; --', 'it''s', "name" as "drop table", 1.5e3, .5 from users
    select name as 名前 from users where name like 'a\\_%' escape '\\'
    /* delete from orders; */ select 1 -- ; drop table users
    values (1, 2), (3, 4)
    explain select * from orders
    explain delete from orders where id = 1
    explain insert into users(id) values (9)
    select current_date, current_timestamp, random(), name || 'x' from users
    """),
    "-- totals\r\nSELECT\r\n\t1;\r\n",
]
READS = {
    "sqlite": COMMON_READS
    + lines("""
    EXPLAIN QUERY PLAN select * from orders where id = 1
    PRAGMA table_info(orders);
    pragma main.index_list('orders')
    pragma user_version
    pragma journal_mode
    pragma integrity_check
    select name, sql from sqlite_master where type = 'table' and name not like 'sqlite_%'
    select m.name, p.name from sqlite_schema m, pragma_table_info(m.name) p
    select strftime('%Y', 'now'), date('now', '-1 day'), group_concat(name, ', '), ifnull(1, 2) from users
    select j.value, json_extract('{"a": 1}', '$.a'), '{"a": 1}' ->> 'a' from json_each('[1]') j
    select [name], `id`, x'00', 0xff from users where name glob 'a*' collate nocase limit 1, 2
    """),
    "postgres": COMMON_READS
    + lines(r"""
    table orders
    (select 1) union (select 2)
    show search_path
    SHOW ALL;
    explain analyze verbose select * from orders
    explain (analyze, buffers, format json) select 1
    select table_name from information_schema.tables where table_schema = 'public'
    select c.relname, pg_catalog.pg_get_userbyid(c.relowner) from pg_catalog.pg_class c limit 1
    select 1 from pg_class where relname operator(pg_catalog.~) '^o' and oid = 'orders'::regclass
    select pg_size_pretty(pg_total_relation_size('orders')), version(), current_setting('port'), current_user
    select date_trunc('day', now() - interval '1 day'), extract(year from now()), now() at time zone 'utc'
    select distinct on (user_id) total::numeric(10, 2), id::varchar(5), 'a'::character varying(3) from orders
    select string_agg(name, ',' order by id), array_agg(distinct id), (array[1, 2])[1] from users
    select percentile_cont(0.5) within group (order by total) from orders group by rollup (user_id)
    select u.id, g.n from users u cross join lateral generate_series(1, u.id) as g(n)
    select t.x, t.n from unnest(array[1]) with ordinality t(x, n)
    select u.id, e.key from users u, jsonb_each('{"a": 1}') e where u.id = any (array[1])
    select u.id from users u, unnest(array[1])
    select * from (values (1)) v(a) fetch first 1 row only
    select '{"a": 1}'::jsonb ->> 'a', '{}'::jsonb @> '{}', '{}'::jsonb #>> '{a}', '{}'::jsonb ? 'a'
    select $$;delete$$, $a$ $$ $a$, E'it\'s', 'a' ~ '\d+', 'b' /* a /* nested */ comment */
    select substring(name from 1 for 2), position('a' in name), trim(both 'x' from name) from users
    """),
}
# Each of these really changes something in the database that the tests below set up.
COMMON_WRITES = lines("""
    delete from orders
    select 1; delete from orders
    select ';'; /**/ DrOp table users
    with a as (select 1) delete from orders
    with a as (select 1) update orders set total = 0
    with a as (select 9) insert into users(id) select * from a
    create table copy as select * from orders
    select touch()
    select "touch"()
    select touch/**/ ()
    select 1 from users where id in (select max(touch()))
    select count(*) over (order by touch())
    select levenshtein('a', 'b')
    values (touch())
    select '\\'; delete from orders; --'
    analyze
""")
WRITES = {
    "sqlite": COMMON_WRITES
    + lines("""
    pragma user_version = 7
    pragma user_version(7)
    pragma main."user_version" = 7
    pragma journal_mode = wal
    replace into users values (1, 'x')
    select 1 /* /* */; delete from orders; -- */
    select 1 as [a']; delete from orders; --']
    select [touch]()
    attach 'other.db' as other; create table other.t(a)
    vacuum into 'copy.db'
    """),
    "postgres": [
        *COMMON_WRITES,
        *lines(r"""
        with gone as (delete from orders returning *) select * from gone
        select * into copy from orders
        (select 1 into copy) union select 2
        select * from orders for update
        select * from (select * from orders for key share) o
        explain analyze delete from orders
        explain (analyse) update orders set total = 0
        explain ("analyze") delete from orders
        explain analyze create table copy as select 1
        select nextval('counter')
        select pg_catalog.setval('counter', 9)
        select ('counter'::regclass).nextval
        select s.nextval from unnest(array['counter'::regclass]) s
        select "s".nextval from to_regclass('counter') as S
        select lower.nextval from to_regclass('counter') lower(a)
        select to_regclass.nextval from to_regclass('counter')
        select regclass.nextval from cast('counter' as regclass)
        select s.nextval from rows from (to_regclass('counter')) s
        select set_config('work_mem', '77MB', false)
        set work_mem = '77MB'
        select lo_create(0)
        select pg_advisory_lock(1)
        select query_to_xml('select touch()', true, true, '')
        select * from touch()
        select * from users, lateral touch() t(a)
        select public.lower(1)
        select filter(1)
        select over(1)
        select sets(1)
        select first(1)
        select join(1)
        select zone(1)
        select next(1)
        select rollup(1)
        select cube(1)
        select system(1)
        select materialized(1)
        select U&"t\006fuch"()
        select 1 /* /* */ ' */; delete from orders; --'
        select E'\''; delete from orders; --'
        select 1 as a$$; delete from orders; --$$
        do $$ begin delete from orders; end $$
        """),
        "select 1 --\r; delete from orders",
        "select E'a'\n'\\''; delete from orders; --'",
    ],
}
UNCERTAIN = [
    *lines(r"""
    ;
    -- nothing
    select 'open
    select (1
    select 1 {# ; delete from orders; #}
    select pg_terminate_backend(1)
    select * from dblink('', '') as t(a int)
    select load_extension('x')
    select writefile('x', 'y')
    select 1into copy
    select $a(') ; delete from orders; --'
    pragma optimize
    pragma wal_checkpoint
    explain pragma foreign_keys = off
    show all; delete from orders
    copy orders to stdout
    call tidy()
    begin
    """),
    "",
    "select 1\0; delete from orders",
    "select " + "(" * 5000 + "1" + ")" * 5000,
    "select " + "not " * 5000 + "1",
    "select 1 from a" + " join b" * 40,
    "select 1" + " + 1" * 100_000,
]
SCHEMA = """
    create table users(id integer primary key, name text); insert into users values (1, 'ann'), (2, 'bo');
    create table orders(id integer primary key, user_id integer, total numeric);
    insert into orders values (1, 1, 10), (2, 2, 20);
"""


def cases(table):
    return [(dialect, text) for dialect, texts in table.items() for text in texts]


@pytest.mark.parametrize("dialect, text", cases(READS))
def test_ordinary_reads_pass(dialect, text, caplog):
    assert sql_is_read(text, dialect)
    assert not caplog.records


@pytest.mark.parametrize(
    "dialect, text", cases(WRITES) + cases(dict.fromkeys(WRITES, UNCERTAIN)), ids=lambda t: t[:60]
)
def test_anything_else_is_not_a_read(dialect, text, caplog):
    assert not sql_is_read(text, dialect)
    assert sql_summary(text, dialect) != "Read from the database"
    assert not caplog.records


@pytest.mark.parametrize("name", ["pragma_optimize", "'PRAGMA_optimize'", "[pragma_optimize](2)"])
def test_a_pragma_that_writes_is_not_a_read_as_a_table(name):
    assert not sql_is_read(f"select * from {name}", "sqlite")


def test_a_string_that_a_setting_could_lengthen_is_not_a_read():
    assert not sql_is_read(r"select 'a\', '; delete from orders; --'", "postgres")


@pytest.mark.parametrize(
    "dialect, text", cases({"sqlite": ["?", "?1", ":id"], "postgres": ["$1", "%s", "%(id)s"]})
)
def test_parameters_are_values(dialect, text):
    assert sql_is_read(f"select * from orders where id = {text}", dialect)


@pytest.mark.parametrize(
    "text, sentence",
    [
        ("select 1", "Read from the database"),
        ("DELETE FROM orders WHERE id = 1;", "Delete rows from orders"),
        ("drop table users", "Drop the table users"),
        ('drop view if exists app."My View", b cascade', 'Drop the view app."My View", b'),
        ("insert into Users(name) values ('secret')", "Insert rows into Users"),
        ("insert into t values (1) on conflict (a) do update set a = 2", "Insert or update rows in t"),
        ("insert or replace into t values (1)", "Insert or replace rows in t"),
        ("update orders as o set total = 0", "Update rows in orders"),
        ("create unique index if not exists by_name on users(name)", "Create the index by_name"),
        ("alter table users add column age int", "Alter the table users"),
        ("truncate a, b", "Delete all rows from a, b"),
        ("select * into copy from orders", "Create the table copy"),
        ("explain analyze delete from orders", "Delete rows from orders"),
        (
            "with a as (delete from t returning *) insert into u table a",
            "Delete rows from t, then insert rows into u",
        ),
        ("begin; select 1; drop table users; commit", "Drop the table users"),
        (
            "drop table a; drop table b; drop table c; vacuum",
            "Drop the table a, then drop the table b, then make 2 other changes",
        ),
        ("select nextval('a')", "Run a query that may change something"),
        ("vacuum", "Run a statement (VACUUM)"),
        ('drop table "a\x1b\n"', 'Drop the table "a??"'),
        ("select 'open", "Run SQL that could not be read"),
    ],
)
def test_summary(text, sentence):
    assert sql_summary(text, "postgres") == sentence


def test_the_parser_is_imported_on_first_use():
    code = "import sys, pointsman.rules.sql; sys.exit('sqlglot' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def mixtures(dialect, count=1500):
    """Seeded texts in which a write lies among quotes and comments, of which some hide it and some do not."""
    marks = [
        "'",
        "'",
        '"',
        "`",
        "[",
        "]",
        "\\",
        "E'",
        "$$",
        "$a$",
        "--",
        "/*",
        "*/",
        "\n",
        "\r",
        " ",
        ",",
        "a",
    ]
    writes = ["; delete from orders;", ", touch()", " into copy "]
    chance = random.Random(1)
    for _ in range(count):
        before, after = ("".join(chance.choices(marks, k=chance.randint(1, 3))) for _ in range(2))
        text = f"select {chance.choice(['', '1 '])}{before}{chance.choice(writes)}{after}"
        sql_summary(text, dialect)
        if sql_is_read(text, dialect):
            yield text


def test_sqlite_agrees(tmp_path, monkeypatch):
    with closing(sqlite3.connect(tmp_path / "start.db")) as db:
        db.executescript(SCHEMA)
    start, folder = (tmp_path / "start.db").read_bytes(), tmp_path / "run"

    def changes(text, *errors):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        monkeypatch.chdir(folder)
        (folder / "a.db").write_bytes(start)
        with closing(sqlite3.connect("a.db")) as db, suppress(*errors):
            for name in ("touch", "levenshtein"):
                db.create_function(name, -1, lambda *_: (folder / "touched").touch())
            db.executescript(text)
        return {file.name: file.read_bytes() for file in folder.iterdir()} != {"a.db": start}

    mixed = list(mixtures("sqlite"))
    assert len(mixed) > 50
    assert [text for text in READS["sqlite"] if changes(text)] == []
    assert [text for text in mixed if changes(text, sqlite3.Error)] == []
    assert [text for text in WRITES["sqlite"] if not changes(text)] == []


def test_postgres_agrees(postgres):
    body = "returns int language sql as 'insert into orders values (9) on conflict do nothing; select 1'"
    names = "lower filter over sets first join zone next rollup cube system materialized"
    functions = ["touch()", "levenshtein(text, text)", *(f'"{name}"(int)' for name in names.split())]
    # Every change to a table, a row's lock or the catalog takes a transaction ID.
    state = """select pg_current_xact_id_if_assigned(), current_setting('work_mem'),
        (select (last_value, is_called)::text from counter),
        (select count(*) from pg_locks where locktype = 'advisory' and pid = pg_backend_pid())"""
    with psycopg.connect(postgres.new_database(), autocommit=True, prepare_threshold=None) as db:
        db.execute(
            f"{SCHEMA} create sequence counter;" + "".join(f"create function {f} {body};" for f in functions)
        )

        def changes(text, *errors):
            with suppress(*errors), db.transaction(force_rollback=True):
                before = db.execute(state).fetchone()
                db.execute(text)
                return db.execute(state).fetchone() != before

        mixed = list(mixtures("postgres"))
        assert len(mixed) > 50
        assert [text for text in READS["postgres"] if changes(text)] == []
        for setting in ("off", "on"):
            db.execute(f"set standard_conforming_strings = {setting}")
            assert [text for text in mixed if changes(text, psycopg.Error)] == []
        assert [text for text in WRITES["postgres"] if not changes(text)] == []

        volatile = "select distinct proname from pg_proc where provolatile = 'v' and oid < 16384"
        listed = {name for (name,) in db.execute(volatile)} & sql.FUNCTIONS["postgres"]
        sizes = {name for name in listed if name.endswith("_size")}
        assert listed - sizes == {
            *("clock_timestamp", "gen_random_uuid", "pg_blocking_pids", "pg_current_wal_lsn"),
            *("pg_is_in_recovery", "pg_last_xact_replay_timestamp", "random"),
        }


def test_no_keyword_hides_a_users_function(postgres):
    places = """
        select {}; select 1 + {}; select not {}; select distinct on (1) {}; select 1 where {} = 1
        select 1 order by {}; select 1 group by 1, {}; select 1 limit {}; select * from {}
        select * from (select 1) a, {} b; select * from (select 1) a cross join {}
        select * from (select 1) a, lateral {} b; select case when true then {} end; select array[{}]
    """
    places = [place for line in lines(places) for place in line.split("; ")]
    with psycopg.connect(postgres.new_database(), autocommit=True) as db:
        db.execute("create sequence counter")

        def calls(text):
            before = db.execute("select nextval('counter')").fetchone()[0]
            with suppress(psycopg.Error):
                db.execute(text)
            return db.execute("select nextval('counter')").fetchone()[0] > before + 1

        built_in = {"like", "substring", "unnest"}  # an overload of one cannot be told from the text
        names = sorted(sql._SYNTAX["postgres"] - built_in | {"cube", "filter", "first", "next", "rollup"})
        for name in names:
            db.execute(f"""create function "{name}"(int) returns int return nextval('counter')""")
        texts = [place.format(f"{name}(1)") for name in names for place in places]
        calling = [text for text in texts if calls(text)]
    assert len(calling) > 100
    assert [text for text in calling if sql_is_read(text, "postgres")] == []
