"""Whether SQL text is certainly a read, and a sentence that says what it does.

The text is split into tokens by the database's own rules for quotes and comments. The parser then gets a
copy with no comments and with every string and odd name replaced, so the two cannot disagree on where
those end.

Text does not show the schema. A view, row policy, operator, cast or overload that calls a writing function
is not seen, nor is PostgreSQL's `t.f` for a user's function `f` of a row of the table `t`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple
from urllib.parse import unquote

from pointsman.rules.shell import shell_paths

if TYPE_CHECKING:
    from sqlglot import exp

Dialect = Literal["sqlite", "postgres"]

MAX_CHARACTERS = 100_000
MAX_DEPTH = 30
NODES_PER_TOKEN = 10  # counts those that the parser discards too, and so bounds its backtracking


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_COMMON_FUNCTIONS = """
    abs acos acosh asin asinh atan atan2 atanh avg ceil ceiling coalesce concat concat_ws cos cosh count
    cume_dist date degrees dense_rank exp first_value floor format json json_array json_array_length
    json_object lag last_value lead length ln log log10 lower ltrim max min mod nth_value ntile nullif
    octet_length percent_rank pi pow power radians random rank replace round row_number rtrim sign sin sinh
    sqrt string_agg substr sum tan tanh trunc unistr upper json_each jsonb_each
"""
FUNCTIONS = {
    "sqlite": _set(f"""{_COMMON_FUNCTIONS}
        bm25 changes char datetime generate_series glob group_concat hex highlight ifnull iif instr
        json_error_position json_extract json_group_array json_group_object json_insert json_patch
        json_pretty json_quote json_remove json_replace json_set json_tree json_type json_valid jsonb
        jsonb_extract julianday last_insert_rowid likelihood likely log2 printf quote randomblob snippet
        sqlite_source_id sqlite_version strftime time timediff total total_changes typeof unhex unicode
        unixepoch unlikely zeroblob"""),
    "postgres": _set(f"""{_COMMON_FUNCTIONS}
        age array_agg array_append array_cat array_dims array_length array_lower array_ndims array_position
        array_positions array_prepend array_remove array_replace array_to_json array_to_string array_upper
        ascii bit_and bit_length bit_or bool_and bool_or btrim cardinality cbrt char_length character_length
        chr clock_timestamp col_description convert_from convert_to corr covar_pop covar_samp
        current_database current_schema current_schemas current_setting date_bin date_part date_trunc
        daterange decode div encode enum_range every format_type gcd gen_random_uuid generate_series
        generate_subscripts greatest has_column_privilege has_database_privilege has_function_privilege
        has_schema_privilege has_table_privilege host inet_client_addr inet_server_addr inet_server_port
        initcap int4range int8range isempty isfinite json_agg json_array_elements json_array_elements_text
        json_build_array json_build_object json_each_text json_extract_path json_extract_path_text
        json_object_agg json_object_keys json_strip_nulls json_to_record json_to_recordset json_typeof
        jsonb_agg jsonb_array_elements jsonb_array_elements_text jsonb_array_length jsonb_build_array
        jsonb_build_object jsonb_each_text jsonb_extract_path jsonb_extract_path_text jsonb_insert
        jsonb_object_agg jsonb_object_keys jsonb_path_exists jsonb_path_query jsonb_path_query_array
        jsonb_path_query_first jsonb_pretty jsonb_set jsonb_strip_nulls jsonb_to_record jsonb_to_recordset
        jsonb_typeof justify_days justify_hours justify_interval lcm least left lpad make_date make_interval
        make_time make_timestamp make_timestamptz md5 mode now num_nonnulls num_nulls numrange
        obj_description percentile_cont percentile_disc pg_backend_pid pg_blocking_pids pg_column_size
        pg_current_wal_lsn pg_database_size pg_encoding_to_char pg_function_is_visible pg_get_constraintdef
        pg_get_expr pg_get_function_arguments pg_get_function_identity_arguments pg_get_function_result
        pg_get_functiondef pg_get_indexdef pg_get_partkeydef pg_get_ruledef pg_get_serial_sequence
        pg_get_triggerdef pg_get_userbyid pg_get_viewdef pg_has_role pg_indexes_size pg_is_in_recovery
        pg_last_xact_replay_timestamp pg_postmaster_start_time pg_relation_size pg_size_bytes pg_size_pretty
        pg_table_is_visible pg_table_size pg_tablespace_size pg_total_relation_size pg_type_is_visible
        pg_typeof pg_wal_lsn_diff phraseto_tsquery plainto_tsquery quote_ident quote_literal quote_nullable
        regexp_count regexp_like regexp_match regexp_matches regexp_replace regexp_split_to_array
        regexp_split_to_table regexp_substr regr_intercept regr_r2 regr_slope repeat reverse right
        row_to_json rpad setweight sha256 sha512 shobj_description split_part starts_with
        statement_timestamp stddev stddev_pop stddev_samp string_to_array string_to_table strpos timezone
        to_char to_date to_hex to_json to_jsonb to_number to_regclass to_regtype to_timestamp to_tsquery
        to_tsvector transaction_timestamp translate ts_headline ts_rank ts_rank_cd tsrange tstzrange
        var_pop var_samp variance version websearch_to_tsquery width_bucket"""),
}
# Words that stand before a bracket as syntax, or as a pure function with a grammar of its own.
_COMMON_SYNTAX = """
    all and as between by case cast distinct else except exists from group having in intersect is join like
    limit materialized not offset on or over select substring then trim union using values when where
"""
_SYNTAX = {
    "sqlite": _set(_COMMON_SYNTAX),
    "postgres": _set(f"""{_COMMON_SYNTAX}
        any array bernoulli extract for grouping ilike lateral overlaps overlay position
        repeatable row sets some system to unnest zone"""),
}
_INFIXES = _set("is over overlaps")  # with no value before it, such a word names a function
_TYPES = _set("bit char character decimal float interval numeric time timestamp timestamptz varchar varying")
_BEFORE_A_TYPE = ([":"], ["as"], ["character"], ["bit"])
_SESSION_NAMES = _set(
    "current_catalog current_role current_schema current_user session_user system_user user"
)

# These pragmas take a name or a count to report on. Any other that is given a value sets it.
_REPORTS = _set("""
    foreign_key_check foreign_key_list index_info index_list index_xinfo integrity_check quick_check
    table_info table_list table_xinfo""")
_PRAGMAS = _REPORTS | _set("""
    application_id auto_vacuum automatic_index busy_timeout cache_size collation_list compile_options
    data_version database_list defer_foreign_keys encoding foreign_keys freelist_count function_list
    journal_mode journal_size_limit locking_mode max_page_count mmap_size module_list page_count page_size
    pragma_list query_only recursive_triggers schema_version secure_delete synchronous temp_store
    trusted_schema user_version wal_autocheckpoint""")

_LETTER = r"A-Za-z_\x80-\ufefe\uff00-\U0010ffff"  # SQLite takes U+FEFF for a space, so it is refused
_WORD = rf"[{_LETTER}][{_LETTER}0-9$]*+"
_NUMBER = rf"(?>0[xX][0-9a-fA-F]+|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)(?![{_LETTER}$])"
_TOKEN = {
    "sqlite": rf"""(?P<space>[ \t\n\r\f]+|--[^\n]*|/\*.*?(?:\*/|\Z))
        |(?P<string>[xX]'[0-9a-fA-F]*'|'(?:[^']|'')*+')
        |(?P<quoted>"(?:[^"]|"")*+"|`(?:[^`]|``)*+`|\[[^\]]*\])
        |(?P<value>{_NUMBER}|\?[0-9]*+|[:@$][{_LETTER}0-9$]++(?![(:]))
        |(?P<word>{_WORD})|(?P<sign>[-+*/%<>=!~&|(),;]|\.(?![0-9]))""",
    "postgres": rf"""(?P<space>[ \t\n\r\f]+|--[^\n\r]*)|(?P<comment>/\*)
        |(?P<string>[eE]'(?:[^'\\]|''|\\.)*+'|[bBxXnN]?'(?:[^']|'')*+'
            |(?P<tag>\$(?:[{_LETTER}][{_LETTER}0-9]*+)?\$).*?(?P=tag))
        |(?P<quoted>"(?:[^"]|"")++")
        |(?P<value>\$?{_NUMBER}|%(?:\(\w+\))?s(?![{_LETTER}0-9$]))
        |(?P<word>(?![uU]&['"]|[eE]'){_WORD})|(?P<sign>[-+*/%<>=!~&|(),;:@\#^?\[\]]|\.(?![0-9]))""",
}


class SqlToken(NamedTuple):
    kind: str
    plain: str  # what the parser gets
    written: str
    spaced: bool


def sql_is_read(text: str, dialect: Dialect) -> bool:
    """True only if the text has a statement, and every statement in it certainly changes nothing."""
    try:
        statements = statements_in(text, dialect) if len(text) <= MAX_CHARACTERS else []
        return bool(statements) and all(_is_read(statement, dialect) for statement in statements)
    except Exception:  # the parser raises more than its own errors on odd text
        return False


def _tokens(text: str, dialect: Dialect) -> Iterator[SqlToken]:
    """Raises ValueError where versions or settings of the database could read the text in different ways."""
    pattern = re.compile(_TOKEN[dialect], re.VERBOSE | re.DOTALL)
    at, spaced, last = 0, False, ""
    while at < len(text):
        found = pattern.match(text, at)
        if found is None:
            raise ValueError("not a token")
        kind, written = found.lastgroup or "", found[0]
        at = _comment_end(text, at) if kind == "comment" else found.end()
        if kind in ("space", "comment"):
            spaced = True
            continue
        if kind == "string" and dialect == "postgres":
            # A string continues one before it, with that one's escapes. And a setting decides whether \'
            # ends a plain string, which is harmless only if no later quote could end it instead.
            escape = written[0] not in "eE$" and re.search(r"(?<!\\)(?:\\\\)*+\\'", written)
            if last == "string" or (escape and text.find("'", found.start() + escape.end()) >= 0):
                raise ValueError("a string whose end is uncertain")
        yield SqlToken(kind, _plain(kind, written), written, spaced)
        spaced, last = False, kind


def _comment_end(text: str, start: int) -> int:
    depth = 0
    for mark in re.compile(r"/\*|\*/").finditer(text, start):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    raise ValueError("a comment with no end")


def _plain(kind: str, written: str) -> str:
    if kind == "sign":
        return written
    if kind in ("string", "value"):
        return "'$'" if kind == "string" else "1"
    name = written[1:-1] if kind == "quoted" else written
    name = re.sub(r"[^A-Za-z0-9_]", lambda odd: f"_{ord(odd[0]):x}_", name)
    return f'"{name}"' if kind == "quoted" else name.lower()


def statements_in(text: str, dialect: Dialect) -> list[list[SqlToken]]:
    if "\0" in text:
        raise ValueError("a database may stop reading at a NUL")
    statements: list[list[SqlToken]] = [[]]
    for token in _tokens(text.removeprefix("\ufeff"), dialect):
        if token.plain == ";":
            statements.append([])
        else:
            statements[-1].append(token)
    return [statement for statement in statements if statement]


def _joined(tokens: list[SqlToken]) -> str:
    return " ".join(token.plain for token in tokens)


def _is_read(tokens: list[SqlToken], dialect: Dialect) -> bool:
    text = _joined(tokens)
    if dialect == "sqlite" and text.startswith("pragma "):
        pragma = re.fullmatch(r"pragma (?:\S+ \. )?(\w+)( \( \S+ \)| = \S+)?", text)
        return pragma is not None and pragma[1] in (_REPORTS if pragma[2] else _PRAGMAS)
    if dialect == "postgres" and text.startswith("show "):
        return re.fullmatch(r'show [\w ."]+', text) is not None
    explain = re.match(
        r"explain (?:query plan |\( (?!select |with |values |table )[\w ,]+ \) "
        r"|(?:analy[sz]e )?(?:verbose )?)",
        text,
    )
    if explain:
        return _is_query(tokens[explain[0].count(" ") :], dialect, runs="analy" in explain[0])
    return _is_query(tokens, dialect, runs=True)


def _is_query(tokens: list[SqlToken], dialect: Dialect, *, runs: bool) -> bool:
    """`runs` is false for a statement that is only planned, which may be a write."""
    import sqlglot
    from sqlglot import exp

    text = _joined(tokens)
    first = "select|with|values|table" if runs else "select|with|values|table|insert|update|delete"
    if not re.match(rf"(?:\( )*(?:{first}) ", text) or _depth(tokens) > MAX_DEPTH:
        return False
    # The parser is lenient, and could take one of these words for a name.
    if runs and re.search(
        r" into | for (?:update|share|no|key)\b|[()] (?:insert|update|delete|merge) ", text
    ):
        return False
    if dialect == "sqlite" and any(_pragma_named(token) not in (None, *_PRAGMAS) for token in tokens):
        return False
    masked, unknown = _mask_calls(tokens, dialect)
    tree = sqlglot.parse_one(masked, read=dialect, max_nodes=1000 + NODES_PER_TOKEN * len(tokens))
    allowed = (exp.Query, exp.Values) if runs else (exp.Query, exp.Values, exp.Insert, exp.Update, exp.Delete)
    if not all(isinstance(part, allowed) for part in [tree, *(cte.this for cte in tree.find_all(exp.CTE))]):
        return False
    if not all(call.name.startswith("Pure_") for call in tree.find_all(exp.Anonymous)):
        return False
    # A name before a bracket calls nothing where the bracket holds the names of its columns.
    unknown -= {alias.name for alias in tree.find_all(exp.TableAlias)}
    unknown -= {target.this.name for target in tree.find_all(exp.Schema) if target.this}
    return not unknown and (dialect == "sqlite" or _fields_call_nothing(tree, tokens))


def _depth(tokens: list[SqlToken]) -> int:
    depth = deepest = 0
    for token in tokens:
        depth += (token.plain in ("(", "[")) - (token.plain in (")", "]"))
        deepest = max(depth, deepest)
    return deepest


def _pragma_named(token: SqlToken) -> str | None:
    """SQLite runs a pragma when `pragma_NAME` is read as a table, even if that is written as a string."""
    found = re.fullmatch(r"\W?pragma_(\w+)\W?", token.written.lower())
    return found[1] if found else None


def _mask_calls(tokens: list[SqlToken], dialect: Dialect) -> tuple[str, set[str]]:
    """The text for the parser, and the stand-ins in it for unknown names that come before a bracket.

    Calls are found here because the parser knows other databases' functions too, and renames them.
    """
    words = [token.plain for token in tokens]
    masked, unknown = list(words), set()
    for at, token in enumerate(tokens[:-1]):
        if words[at + 1] != "(" or token.kind in ("sign", "value"):
            continue
        name, before, inside = token.plain, words[max(at - 3, 0) : at], words[at + 2 : at + 4]
        built_in = before[-1:] != ["."] or (before[-2:] == ["pg_catalog", "."] and before[0] != ".")
        if built_in and name in _TYPES and inside[:1] == ["1"] and before[-1:] in _BEFORE_A_TYPE:
            continue
        pragma = dialect == "sqlite" and token.kind == "word" and _pragma_named(token)
        if built_in and (name in FUNCTIONS[dialect] or pragma):
            masked[at] = f"Pure_{name}"
        elif not built_in or not (
            (name in _SYNTAX[dialect] and (name not in _INFIXES or _ends_a_value(before)))
            or (name in ("cube", "rollup") and before[-2:] == ["group", "by"])
            or (name == "filter" and inside[:1] == ["where"])
            or (name in ("first", "next") and before[-1:] == ["fetch"])
            or (name == "operator" and inside == ["pg_catalog", "."])
        ):
            masked[at] = f"Unknown{at}_" + name.strip("\"'$")
            unknown.add(masked[at])
    spaces = (" " * (token.spaced or token.kind != "sign") for token in tokens)
    return "".join(space + word for space, word in zip(spaces, masked, strict=True)), unknown


def _ends_a_value(before: list[str]) -> bool:
    return bool(before) and before[-1] not in {*_COMMON_SYNTAX.split(), *"(,"}


def _fields_call_nothing(tree: exp.Expr, tokens: list[SqlToken]) -> bool:
    """PostgreSQL reads `(x).f` as `f(x)`, and `x.f` too where `x` is the value of a function in FROM."""
    from sqlglot import exp

    # Each such `x`, with the columns that it is known to have. A function with no alias goes by its name.
    functions = FUNCTIONS["postgres"] | _SYNTAX["postgres"] | _SESSION_NAMES
    words = [token.plain.strip('"') for token in tokens]
    called = {words[at - 1] for at, word in enumerate(words) if word == "("} | _SESSION_NAMES
    values: list[tuple[str, set[str]]] = [(name, set()) for name in (")", "]", "1")]
    for source in tree.find_all(exp.Table, exp.Unnest, exp.Lateral):
        named = isinstance(source.this, exp.Identifier)
        if isinstance(source.this, exp.Subquery) or (
            named and (source.this.quoted or source.text("db") or source.name not in _SESSION_NAMES)
        ):
            continue
        if source.alias:
            alias = re.sub(r"^(?:Pure|Unknown\d+)_", "", source.alias)
            columns = {*source.alias_column_names, source.text("offset")} - {""}
            values.append((alias, columns or {alias}))
        elif named or isinstance(source, exp.Unnest) or isinstance(source.this, exp.Anonymous):
            values += [(name, set()) for name in called & functions]
        else:
            return False
    if any(len(name) > 50 for name, _ in values):  # PostgreSQL cuts a longer name, so two could be one
        return False
    return all(
        words[at + 1] in {"*", "key", "value", "ordinality", *columns}
        for at, word in enumerate(words)
        if word == "."
        for name, columns in values
        if name == words[at - 1]
    )


_NAME = r'[\w"]+(?: \. [\w"]+)*'
_NAMES = rf"(?P<name>{_NAME}(?: , (?:only )?{_NAME})*)"
_OBJECT = (
    r"(?:or replace |unique |temp |temporary |unlogged |virtual )*"
    r"(?P<kind>materialized view|table|view|index|trigger|schema|database|sequence|function|procedure|type"
    r"|extension|role|user|policy) (?:concurrently )?(?:if (?:not )?exists )?(?:only )?(?!on )"
)
_ROW_EFFECTS = {
    rf"delete from (?:only )?(?P<name>{_NAME})": "delete rows from {name}",
    rf"(?:insert or )?replace into (?P<name>{_NAME})": "insert or replace rows in {name}",
    rf"insert (?:or (?!replace)\w+ )?into (?P<name>{_NAME})(?P<upsert>.* do update )?": (
        "insert rows into {name}"
    ),
    rf"update (?:or \w+ |only )?(?!set )(?P<name>{_NAME}) (?:\* )?(?:\S+ ){{0,3}}?set ": (
        "update rows in {name}"
    ),
    rf"merge into (?:only )?(?P<name>{_NAME})": "merge rows into {name}",
}
_OTHER_EFFECTS = {
    rf"truncate (?:table )?(?:only )?{_NAMES}": "delete all rows from {name}",
    rf"drop {_OBJECT}{_NAMES}": "drop the {kind} {name}",
    rf"create {_OBJECT}{_NAMES}": "create the {kind} {name}",
    rf"alter {_OBJECT}{_NAMES}": "alter the {kind} {name}",
    rf"select .*? into (?:temp |temporary |unlogged |table )*(?P<name>{_NAME})": "create the table {name}",
    rf"pragma (?P<name>{_NAME}) [=(]": "set the pragma {name}",
    r"(?:select|with|values|table|\() ": "run a query that may change something",
}
_UNKNOWN_EFFECT = "Run SQL that could not be read"


def sql_summary(text: str, dialect: Dialect) -> str:
    """A short sentence, such as "Delete rows from orders". It holds names from the text, and no values."""
    if sql_is_read(text, dialect):
        return "Read from the database"
    try:
        statements = statements_in(text, dialect) if len(text) <= 10 * MAX_CHARACTERS else []
    except ValueError:
        return _UNKNOWN_EFFECT
    may_parse = len(text) <= MAX_CHARACTERS and 1 < len(statements) <= 100
    effects = list(
        dict.fromkeys(one for tokens in statements for one in _effects(tokens, dialect, may_parse))
    )
    if len(effects) > 3:
        effects[2:] = [f"make {len(effects) - 2} other changes"]
    sentence = ", then ".join(effects)
    return sentence[:1].upper() + sentence[1:] or _UNKNOWN_EFFECT


def _effects(tokens: list[SqlToken], dialect: Dialect, may_parse: bool) -> list[str]:
    """Told from the tokens, which also serves for the many statements that the parser does not know."""
    text = _joined(tokens)
    if re.fullmatch(r"(?:begin|commit|end|start)(?: transaction)?", text):
        return []
    if may_parse and sql_is_read("".join(" " * t.spaced + t.written for t in tokens), dialect):
        return []
    nested = tokens[0].plain in ("with", "explain", "(")
    starts = [word.start() for word in re.finditer(r"(?<!\S)(?:delete|insert|update|merge|replace) ", text)]
    found = [
        (match, sentence)
        for start in (starts[:100] if nested else [0])
        for pattern, sentence in _ROW_EFFECTS.items()
        if (match := re.compile(pattern).match(text, start))
    ]
    found = found or [(m, s) for pattern, s in _OTHER_EFFECTS.items() if (m := re.match(pattern, text))][:1]
    verb = tokens[0].plain[:20].upper() if tokens[0].kind == "word" else "SQL"
    return [_sentence(sentence, match, tokens) for match, sentence in found] or [f"run a statement ({verb})"]


def _sentence(template: str, match: re.Match[str], tokens: list[SqlToken]) -> str:
    parts = match.groupdict()
    if "name" in parts:
        first = match.string.count(" ", 0, match.start("name"))
        written = tokens[first : first + parts["name"].count(" ") + 1]
        name = "".join(token.written + " " * (token.plain in (",", "only")) for token in written)
        name = "".join(letter if letter.isprintable() else "?" for letter in name)
        parts["name"] = name if len(name) <= 80 else name[:79] + "…"
    return ("insert or update rows in {name}" if parts.get("upsert") else template).format(**parts)


_FILE_WORDS = _set("attach copy lo_export pg_file_rename pg_file_unlink pg_file_write vacuum writefile")


def sql_paths(text: str, dialect: Dialect) -> list[str]:
    """What could be a file's name in statements that write files, such as VACUUM INTO and COPY.

    A name that the statement computes is not seen, unless it only joins strings.
    """
    try:
        statements = statements_in(text, dialect)
    except ValueError:
        writes = _FILE_WORDS.intersection(re.findall(r"\w+", text.lower()))
        return re.findall(r"""[^\s'"$;(),]+""", text) if writes else []
    found: list[str] = []
    for tokens in statements:
        words = {token.plain.strip('"') for token in tokens}
        if not words & _FILE_WORDS:
            continue
        strings = [_unquoted(token) for token in tokens if token.kind in ("string", "quoted")]
        for string in (*strings, "".join(strings)):
            uri = re.fullmatch(r"file:(?://[^/]*)?([^?#]*).*", string, re.DOTALL)
            found += shell_paths(string) if "program" in words else [unquote(uri[1]) if uri else string]
    return [path for path in dict.fromkeys(found) if path]


def sql_new_table(text: str, dialect: Dialect) -> str:
    """The name, without quotes, of the table that the text's one statement creates. Otherwise empty."""
    try:
        (tokens,) = statements_in(text, dialect)
    except ValueError:
        return ""
    start = re.match(r"create table (?:if not exists )?(?:main \. )?(?=\S+ (?:\(|as) )", _joined(tokens))
    return _unquoted(tokens[start[0].count(" ")]) if start else ""


def _unquoted(token: SqlToken) -> str:
    if token.kind not in ("string", "quoted"):
        return token.written
    if dollars := re.fullmatch(r"(\$[^$]*\$)(.*)\1", token.written, re.DOTALL):
        return dollars[2]
    quote, inside = token.written[-1], token.written.lstrip("bBeEnNxX")[1:-1]
    return inside.replace(quote * 2, quote)
