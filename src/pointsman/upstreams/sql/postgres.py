"""PostgreSQL: a row trigger, which fires only in our own transactions, gives the rows."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import accumulate, count
from typing import Any

import msgspec
import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.json import Jsonb
from psycopg.types.string import TextLoader

from pointsman.rules.errors import BadInput
from pointsman.rules.sql import Dialect, SqlToken, statements_in
from pointsman.upstreams.sql import database as db
from pointsman.upstreams.sql.changes import EventReader, Image, Recorder, Table, TableChange
from pointsman.upstreams.sql.database import (
    CommitMarker,
    Failed,
    Params,
    Ran,
    TooSlow,
    Unavailable,
    Unseen,
    quoted,
)
from pointsman.upstreams.sql.reach import Reach, name_of

SCHEMA = "pointsman_sql"
_IDLE_S = 30  # after which the server ends the transaction of a gateway that has vanished
_AS_JSON = {"bool", "int2", "int4", "int8", "oid", "float4", "float8", "json", "jsonb"}  # others are text
_CONTROL = {"begin", "start", "commit", "end", "rollback", "abort", "savepoint", "release", "prepare"}
_QUERIES = {"select", "with", "values", "table", "show", "explain", "("}
_WRITES = {"insert", "update", "delete", "merge"}
_VERBS = _WRITES | _QUERIES - {"with", "("}
_CELL = re.compile(r'((?:"[^"]*+")++|[^,]*+),')

_OBJECTS = f"""
CREATE TABLE IF NOT EXISTS {SCHEMA}.markers
    (key text PRIMARY KEY, receipt text, rows bigint, at timestamptz NOT NULL DEFAULT now());
CREATE OR REPLACE FUNCTION {SCHEMA}.capture() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pg_temp.pointsman_rows VALUES (TG_RELID, OLD::pg_catalog.text, NEW::pg_catalog.text);
    RETURN NULL;
END $$"""
_IS_SET_UP = f"SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = '{SCHEMA}' AND tablename = 'markers')"
_OF_USERS = f"""c.oid >= 16384 AND c.relpersistence <> 't'
    AND c.relnamespace NOT IN (SELECT oid FROM pg_namespace WHERE nspname = '{SCHEMA}')"""
_HAS_TRIGGER = "SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = 'pointsman_capture'"
_WITHOUT_TRIGGER = f"""
SELECT c.oid, c.oid::regclass::text FROM pg_class c WHERE c.relkind = 'r' AND {_OF_USERS}
    AND has_table_privilege(c.oid, 'TRIGGER') AND has_schema_privilege(c.relnamespace, 'USAGE')
    AND NOT EXISTS ({_HAS_TRIGGER})"""
_UNCAPTURED = f"""
SELECT c.relname FROM pg_locks l JOIN pg_class c ON c.oid = l.relation
WHERE l.pid = pg_backend_pid() AND l.mode = 'RowExclusiveLock' AND c.relkind IN ('r', 'f') AND {_OF_USERS}
    AND NOT EXISTS ({_HAS_TRIGGER} AND tgenabled IN ('O', 'A'))"""
_USERS_TRIGGERS = (
    "FROM pg_trigger WHERE NOT tgisinternal AND tgname <> 'pointsman_capture' AND tgenabled IN ('O', 'A')"
)
_SHOWN_NAME = "CASE WHEN n.nspname = 'public' THEN '' ELSE n.nspname || '.' END || r.relname"
_TABLE = f"""
SELECT {_SHOWN_NAME}, format('%s.%I', c.relnamespace::regnamespace, c.relname),
    (SELECT bool_and(has_table_privilege(c.oid, p)) FROM unnest('{{SELECT,INSERT,UPDATE,DELETE}}'::text[]) p)
        AND has_schema_privilege(c.relnamespace, 'USAGE') AND NOT row_security_active(c.oid)
        AND (pg_has_role(c.relowner, 'USAGE') OR NOT EXISTS (SELECT {_USERS_TRIGGERS} AND tgrelid = c.oid)),
    (SELECT json_agg(json_build_array(attname, format_type(atttypid, atttypmod),
            EXISTS (SELECT FROM pg_constraint
                WHERE conrelid = c.oid AND contype = 'p' AND attnum = ANY(conkey)),
            attgenerated <> '', atthasdef OR attidentity <> '' OR t.typdefault IS NOT NULL) ORDER BY attnum)
        FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped)
FROM pg_class c JOIN pg_class r ON r.oid = coalesce(pg_partition_root(c.oid), c.oid)
    JOIN pg_namespace n ON n.oid = r.relnamespace
WHERE c.oid = $1::oid"""
_REFERENCES = """
SELECT conrelid::regclass::text, (SELECT string_agg(format('t.%I = (g.r).%I', c.attname, p.attname), ' AND ')
    FROM unnest(conkey, confkey) k(child, parent)
        JOIN pg_attribute c ON (c.attrelid, c.attnum) = (conrelid, k.child)
        JOIN pg_attribute p ON (p.attrelid, p.attnum) = (confrelid, k.parent))
FROM pg_constraint WHERE confrelid = $1::text::regclass AND has_table_privilege(conrelid, 'SELECT')"""
_SCHEMA = f"""
SELECT json_build_object('name', {_SHOWN_NAME},
    'kind', CASE WHEN c.relkind IN ('v', 'm') THEN 'view' ELSE 'table' END,
    'columns', ARRAY(SELECT json_build_object('name', attname, 'type', format_type(atttypid, atttypmod),
            'nullable', NOT attnotnull, 'default', pg_get_expr(adbin, adrelid))
        FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
    'constraints', ARRAY(SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = c.oid))
FROM pg_class c JOIN pg_class r ON r.oid = c.oid JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition AND {_OF_USERS}
    AND has_any_column_privilege(c.oid, 'SELECT') ORDER BY n.nspname, c.relname"""
_ROWS_WRITTEN = (
    "SELECT coalesce(sum(n_tup_ins + n_tup_upd + n_tup_del), 0)::int8 FROM pg_stat_xact_user_tables"
)


class GuardedPostgres:
    dialect: Dialect = "postgres"

    def __init__(self, url: str) -> None:
        try:
            given: dict[str, Any] = conninfo_to_dict(url)
        except psycopg.Error:  # its message may quote the password
            raise BadInput("The database's URL cannot be read. Percent-encode its password.") from None
        self._settings = {"connect_timeout": 5, "application_name": "pointsman", **given}
        self._settings["client_encoding"] = "UTF8"

    @contextmanager
    def transaction(self, seconds: float, *, writes: bool) -> Iterator["_PostgresTransaction"]:
        try:
            connection = psycopg.connect(autocommit=True, cursor_factory=psycopg.RawCursor, **self._settings)
        except psycopg.Error as error:
            cause = str(error).strip().splitlines()[0].rpartition("failed: ")[2]
            raise Unavailable(f"The database cannot be reached: {cause}") from None
        with _translated(), closing(connection):
            for kind in connection.adapters.types:
                if kind.name not in _AS_JSON:
                    connection.adapters.register_loader(kind.oid, TextLoader)
            # The last four make a row's text exact, and the same for every connection.
            connection.execute(
                f"BEGIN ISOLATION LEVEL READ COMMITTED {'' if writes else 'READ ONLY'};"
                f"SET LOCAL statement_timeout = '{seconds}s'; SET LOCAL lock_timeout = '{db.LOCK_S}s';"
                f"SET LOCAL idle_in_transaction_session_timeout = '{_IDLE_S}s';"
                "SET LOCAL standard_conforming_strings = on; SET LOCAL jit = off;"
                "SET LOCAL extra_float_digits = 3; SET LOCAL DateStyle = ISO;"
                "SET LOCAL IntervalStyle = postgres; SET LOCAL bytea_output = hex"
            )
            yield _PostgresTransaction(connection, seconds, writes)

    def missing(self) -> list[str]:
        with self.transaction(db.QUERY_S, writes=False) as tx:
            store = "SELECT FROM pg_tables WHERE tablename IN ('kept', 'tallies', 'entries')"
            if tx.ask(f"{store} GROUP BY schemaname HAVING count(*) = 3"):
                raise Failed(db.HOLDS_A_STORE)
            is_set_up, tables = tx.ask(_IS_SET_UP)[0][0], len(tx.ask(_WITHOUT_TRIGGER))
        schema = f"the schema {SCHEMA}, with a function, and a table that gets one short row for each write"
        triggers = (
            f"the trigger pointsman_capture on {tables} table{'s' * (tables != 1)}, and on others when "
            "agents first write to them. It does nothing in other programs' transactions"
        )
        return [] if is_set_up and not tables else [*[schema] * (not is_set_up), triggers]

    def close(self) -> None:
        """It keeps no connection."""

    def install(self) -> None:
        with self.transaction(db.WRITE_S, writes=True) as tx:
            if not tx.ask(f"SELECT FROM pg_namespace WHERE nspname = '{SCHEMA}'"):
                if not tx.ask("SELECT has_database_privilege(current_database(), 'CREATE')")[0][0]:
                    advice = f"CREATE SCHEMA {SCHEMA} AUTHORIZATION {quoted(tx.connection.info.user)}"
                    raise Failed(
                        f"This role may not create a schema. Have the database's owner run: {advice}"
                    )
                tx.connection.execute(f"CREATE SCHEMA {SCHEMA}")
            tx.connection.execute(f"{_OBJECTS}; COMMIT")
            tables = [oid for oid, _ in tx.ask(_WITHOUT_TRIGGER)]
            tx.connection.execute(f"SET lock_timeout = '{db.LOCK_S}s'")
            for oid in tables:  # each in a transaction of its own, so that no table stays locked
                tx.attach([oid])


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except errors.QueryCanceled:
        raise TooSlow("It took too long, and was stopped") from None
    except (errors.LockNotAvailable, errors.DeadlockDetected):
        raise Unavailable("Another transaction holds a lock that it needs") from None
    except psycopg.Error as error:
        state, words = error.sqlstate or "", error.diag.message_primary or str(error)
        is_broken = (
            state[:2] in ("08", "53", "57", "58") if state else isinstance(error, psycopg.OperationalError)
        )
        if is_broken and state != "08P01":  # which is also the answer to a wrong number of values
            raise Unavailable("The connection to the database broke, or the server is out of room") from None
        whole = " ".join(filter(None, (f"{words}.", error.diag.message_detail, error.diag.message_hint)))
        raise Failed(whole, _in_clear(error, words)) from None


def _in_clear(error: psycopg.Error, words: str) -> str:
    """Errors about names and constraints quote no value. Others may, and a trigger's may say anything."""
    is_raised = error.diag.source_function == "exec_stmt_raise"
    if (error.sqlstate or "")[:2] in ("08", "0A", "23", "25", "42") and not is_raised:
        return re.sub(r"""(?<=near )"[^"A-Za-z(),;].*|'.*'""", "…", words, flags=re.DOTALL)
    kind = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(error).__name__).lower()
    return "A trigger or function refuses it" if is_raised else f"PostgreSQL reports {kind}"


def _statements(sql: str) -> list[list[SqlToken]]:
    try:
        found = statements_in(sql, "postgres")
    except ValueError as error:
        raise Failed(f"The SQL cannot be read ({error}). Check its quotes, or use `params`") from None
    statements: list[list[SqlToken]] = []
    for tokens in found:
        earlier = [token.plain for token in statements[-1]] if statements else []
        in_body = " begin atomic " in " ".join(earlier) and earlier[-2:] != [";", "end"]
        if earlier[:1] == ["create"] and (in_body or earlier.count("(") > earlier.count(")")):
            statements[-1] += [SqlToken("sign", ";", ";", False), *tokens]
        else:
            statements.append(tokens)
    if not statements:
        raise Failed("It has no statement")
    return statements


def _outer_words(tokens: list[SqlToken]) -> list[str]:
    """Those that stand in no brackets."""
    depths = accumulate((token.plain == "(") - (token.plain == ")") for token in tokens)
    return [token.plain for token, depth in zip(tokens, depths, strict=True) if depth == 0]


def _bound(tokens: list[SqlToken], params: Params) -> tuple[str, list[Any]]:
    """The text that was analysed, with `$1` for each of `%s`, `%(name)s` and `?`, and its values."""
    values = [] if isinstance(params, dict) else list(params or ())
    numbered = any(token.kind == "value" and token.written[0] in "$%" for token in tokens)
    words, numbers = [], count(1)
    for token in tokens:
        word = token.written
        if isinstance(params, dict) and token.kind == "value" and word.startswith("%("):
            if word[2:-2] not in params:
                raise Failed(f"`params` has no {word[2:-2]}")
            values.append(params[word[2:-2]])
            word = f" ${len(values)}"
        elif values and (word == "%s" or (word == "?" and not numbered)):
            word = f" ${next(numbers)}"
        words.append(" " * token.spaced + word)
    return "".join(words), [Jsonb(each) if isinstance(each, dict) else each for each in values]


def _image(text: str) -> Image:
    """The cells of a row's text, each still quoted as it was."""
    return tuple(_CELL.findall(text[1:-1] + ",") if '"' in text else text[1:-1].split(","))


def _text(image: Image) -> str:
    return f"({','.join(image)})"


def _shown(cell: str) -> str | None:
    return cell[1:-1].replace('""', '"').replace("\\\\", "\\") if cell.startswith('"') else cell or None


class _PostgresTransaction:
    def __init__(self, connection: psycopg.Connection[Any], seconds: float, writes: bool) -> None:
        self.connection, self._seconds, self._writes = connection, seconds, writes
        self.reader = EventReader(self._table, _image, _shown)

    @property
    def zone(self) -> str:
        return str(self.ask("SHOW TimeZone")[0][0])

    def ask(self, sql: str, *values: Any) -> list[Any]:
        cursor = self.connection.execute(sql, values or None)
        return cursor.fetchall() if cursor.description is not None else []

    def _rows(self, tokens: list[SqlToken], params: Params) -> Iterator[Any]:
        """The names of the columns, and then the rows. The server takes only one statement this way."""
        with self.connection.cursor() as cursor, closing(cursor.stream(*_bound(tokens, params))) as rows:  # type: ignore[type-var]
            for number, row in enumerate(rows):
                if number == 0:
                    yield [column.name for column in cursor.description or ()]
                yield row

    def query(self, sql: str, params: Params) -> dict[str, Any]:
        statements = _statements(sql)
        if len(statements) > 1 or statements[0][0].plain not in _QUERIES:
            raise Failed("sql_query takes one statement that only reads. Use sql_execute for this.")
        try:
            Reach(self.ask, statements, reads_only=True)
        except Unseen as why:
            raise Failed(f"{why} Use sql_execute for this.") from None
        with closing(self._rows(statements[0], params)) as rows:  # type: ignore[type-var]
            return {"columns": next(rows, []), **db.first_rows(rows)}

    def schema(self) -> list[dict[str, Any]]:
        return [table for (table,) in self.ask(_SCHEMA)]

    def _table(self, oid: int | None) -> Table:
        found = self.ask(_TABLE, oid)
        name, written, may_restore, columns = found[0] if found else ("", "", False, [])
        names, types = [each[0] for each in columns or ()], [each[1] for each in columns or ()]
        key, computed, filled = ([at for at, each in enumerate(columns or ()) if each[n]] for n in (2, 3, 4))
        unkept = "" if may_restore else f"This role may not write all rows of {name}, or pause its triggers."
        return Table(name, written, names, types, key, computed, filled, unkept)

    def attach(self, tables: list[int]) -> None:
        for _, name in self.ask(f"{_WITHOUT_TRIGGER} AND c.oid = ANY($1::oid[])", tables):
            self.ask(
                f"CREATE OR REPLACE TRIGGER pointsman_capture AFTER INSERT OR UPDATE OR DELETE ON {name}"
                " FOR EACH ROW WHEN (current_setting('pointsman.capture', true) = 'on')"
                f" EXECUTE FUNCTION {SCHEMA}.capture()"
            )

    def run(self, sql: str, params: Params, recorder: Recorder | None) -> Ran:
        statements = _statements(sql)
        if any(tokens[0].plain in _CONTROL for tokens in statements):
            raise Failed(db.OWN_TRANSACTION)
        if {SCHEMA, "pointsman_rows"} & {name_of(token) for tokens in statements for token in tokens}:
            raise Failed(f"{SCHEMA} is Pointsman's own")
        if params and len(statements) > 1:
            raise Failed("`params` goes with one statement")
        self._check_set_up()
        if recorder is None:
            return self._execute(statements, params)
        reach = Reach(self.ask, statements)
        self.attach(list(reach.written))
        self._check_temporary_tables()
        self.ask(
            "CREATE TEMP TABLE pointsman_rows (relation oid, old text, new text) ON COMMIT DROP;"
            "GRANT INSERT ON pointsman_rows TO PUBLIC; SET LOCAL pointsman.capture = 'on'"
        )
        ran = self._execute(statements, params)
        for (name,) in self.ask(_UNCAPTURED):
            raise Unseen(f"It writes to {name}, whose rows cannot be captured.")
        with self.connection.cursor().copy("COPY pg_temp.pointsman_rows TO STDOUT (FORMAT binary)") as copy:
            copy.set_types(["oid", "text", "text"])
            for event in copy.rows():
                recorder.add(event)
        timed = re.search(r"(?i)'(now|today|tomorrow|yesterday)'", str(params))
        return ran._replace(varies=reach.varies or bool(timed))

    def _check_temporary_tables(self) -> None:
        if not self.ask("SELECT has_database_privilege(current_database(), 'TEMPORARY')")[0][0]:
            raise Unseen("This role may not make temporary tables, which capturing rows needs.")

    def _execute(self, statements: list[list[SqlToken]], params: Params) -> Ran:
        returned: dict[str, Any] = {}
        rows, deadline = 0, time.monotonic() + self._seconds
        for tokens in statements:
            self.ask(f"SET LOCAL statement_timeout = {max(int((deadline - time.monotonic()) * 1000), 1)}")
            words = _outer_words(tokens)
            verb = next((word for word in words if word in _VERBS), "select")
            is_query = tokens[0].plain in _QUERIES and verb not in _WRITES and "into" not in words
            if is_query or (tokens[0].plain in {"with", *_WRITES} and "returning" in words):
                given = self._rows(tokens, params)
                returned = {"columns": next(given, []), **db.first_rows(given)}
                unseen = sum(1 for _ in given) + returned["truncated"]
                rows += (len(returned["rows"]) + unseen) * ("returning" in words)
            else:  # being prepared, it cannot be several statements
                rows += max(self.connection.execute(*_bound(tokens, params), prepare=True).rowcount, 0)
        self.ask(f"SET LOCAL statement_timeout = '{self._seconds}s'; SET CONSTRAINTS ALL IMMEDIATE")
        return Ran(returned, rows)

    def _check_set_up(self) -> None:
        if not self.ask(_IS_SET_UP)[0][0]:
            raise Failed(db.NOT_SET_UP)

    def claim(self, key: str) -> str | None:
        self._check_set_up()
        if self.ask(
            f"INSERT INTO {SCHEMA}.markers (key) VALUES ($1) ON CONFLICT DO NOTHING RETURNING 1", key
        ):
            return None
        return str(self.ask(f"SELECT receipt FROM {SCHEMA}.markers WHERE key = $1", key)[0][0])

    def commit(self, key: str, receipt: str, rows: int) -> None:
        self.ask("RESET ROLE")
        self.ask(f"UPDATE {SCHEMA}.markers SET receipt = $2, rows = $3 WHERE key = $1", key, receipt, rows)
        with _translated():
            self.ask("COMMIT")

    def markers(self, since: str, until: str) -> list[CommitMarker]:
        within = "at BETWEEN $1::timestamptz AND $2::timestamptz"
        found = self.ask(
            f"SELECT key, at, rows FROM {SCHEMA}.markers WHERE {within} ORDER BY at", since, until
        )
        return [CommitMarker(*row) for row in found]

    def present(self, change: TableChange, zone: str) -> tuple[Table, Sequence[Image]]:
        table = self._table(self.ask("SELECT to_regclass($1)::oid", change.table.quoted)[0][0])
        if (table.columns, table.types) != (change.table.columns, change.table.types) or table.unkept:
            return table, []
        self.ask("SELECT set_config('TimeZone', $1, true)", zone)
        images = {_text(image := after or before or ()): image for before, after in change.rows}
        wanted = (
            f"JOIN {_given(table, 1)} ON {_same_key(table)}"
            if table.key
            else f"WHERE (t.*)::text IN (SELECT {_texts(1)})"
        )
        select = f"SELECT (t.*)::text FROM ONLY {table.quoted} t {wanted}{' FOR UPDATE OF t' * self._writes}"
        return table, [images.get(text) or _image(text) for (text,) in self.ask(select, _listed(images))]

    def dependents(self, table: Table, rows: list[Image]) -> Iterator[tuple[Table, Sequence[Image]]]:
        for child, condition in self.ask(_REFERENCES, table.quoted):
            select = f"SELECT t.tableoid, array_agg((t.*)::text) FROM {child} t, {_given(table, 1)}"
            for oid, texts in self.ask(f"{select} WHERE {condition} GROUP BY 1", _listed(map(_text, rows))):
                yield self._table(oid), list(map(_image, texts))

    def restore(self, steps: list[TableChange]) -> None:
        """One statement does it all, so foreign keys are checked, and cascades fire, only at its end."""
        if not steps:
            return
        triggers = self.ask(
            "SELECT format('ALTER TABLE ONLY %s', tgrelid::regclass), quote_ident(tgname), tgenabled = 'A'"
            f" {_USERS_TRIGGERS} AND tgrelid = ANY($1::text[]::regclass[])",
            [each.table.quoted for each in steps],
        )
        for alter, name, _ in triggers:
            self.ask(f"{alter} DISABLE TRIGGER {name}")
        parts, values = list[str](), list[list[str]]()
        for write in (_deleting, _updating, _inserting):  # in this order, for the sake of unique columns
            for each in steps:
                earlier = f"(SELECT count(*) FROM step{len(parts)}) >= 0" if parts else "true"
                statement, images = write(each, len(parts) + 1)
                if images:
                    parts.append(f"step{len(parts) + 1} AS ({statement} {earlier} RETURNING 1)")
                    values.append(list(map(_text, images)))
        before = self.ask(_ROWS_WRITTEN)[0][0]
        self.ask(f"WITH {', '.join(parts)} SELECT count(*) FROM step{len(parts)}", *map(_listed, values))
        self.ask("SET CONSTRAINTS ALL IMMEDIATE")
        if self.ask(_ROWS_WRITTEN)[0][0] - before != sum(map(len, values)):
            raise Failed("Other rows have come to depend on its rows, and would be changed too")
        for alter, name, always in triggers:
            self.ask(f"{alter} ENABLE {'ALWAYS' * always} TRIGGER {name}")


def _texts(number: int) -> str:
    return f"json_array_elements_text(${number}::json)"


def _listed(texts: Iterable[str]) -> str:
    """For `_texts`. The driver is much slower to write an array."""
    return msgspec.json.encode(list(texts)).decode()


def _given(table: Table, number: int) -> str:
    """OFFSET keeps each text from being parsed again for each of its columns."""
    return f"(SELECT x::{table.quoted} AS r FROM {_texts(number)} x OFFSET 0) g"


def _same_key(table: Table) -> str:
    names = (quoted(table.columns[at]) for at in table.key)
    return " AND ".join(f"t.{name} = (g.r).{name}" for name in names)


def _deleting(change: TableChange, number: int) -> tuple[str, list[Image]]:
    table, images = change.table, [now for now, old in change.rows if now and not old]
    if table.key:
        return (
            f"DELETE FROM ONLY {table.quoted} t USING {_given(table, number)} WHERE {_same_key(table)} AND",
            images,
        )
    # Of rows that are alike, only as many as were made.
    return (
        f"DELETE FROM ONLY {table.quoted} WHERE ctid IN (SELECT place FROM"
        " (SELECT ctid AS place, (t.*)::text AS x, row_number() OVER (PARTITION BY (t.*)::text) AS n"
        f" FROM ONLY {table.quoted} t WHERE (t.*)::text IN (SELECT {_texts(number)})) alike"
        f" JOIN (SELECT x, count(*) AS most FROM {_texts(number)} x GROUP BY x) made USING (x)"
        " WHERE n <= most) AND"
    ), images


def _updating(change: TableChange, number: int) -> tuple[str, list[Image]]:
    table, pairs = change.table, [(now, old) for now, old in change.rows if now and old]
    names = [
        quoted(name)
        for at, name in enumerate(table.columns)
        if at not in table.computed and any(now[at] != old[at] for now, old in pairs)
    ]
    settings = ", ".join(f"{name} = (g.r).{name}" for name in names)
    statement = f"UPDATE ONLY {table.quoted} t SET {settings} FROM {_given(table, number)}"
    return f"{statement} WHERE {_same_key(table)} AND", [old for _, old in pairs]


def _inserting(change: TableChange, number: int) -> tuple[str, list[Image]]:
    table = change.table
    names = [quoted(name) for at, name in enumerate(table.columns) if at not in table.computed]
    return (
        f"INSERT INTO {table.quoted} ({', '.join(names)}) OVERRIDING SYSTEM VALUE"
        f" SELECT {', '.join(f'(g.r).{name}' for name in names)} FROM {_given(table, number)} WHERE"
    ), [old for now, old in change.rows if old and not now]
