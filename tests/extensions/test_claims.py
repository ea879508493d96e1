"""Checking claims: numbers, citations, hashes and translations, in files as people save them."""

import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pointsman import PointsmanError
from pointsman.extensions.claims import figures
from pointsman.extensions.claims.claims import check_claims
from pointsman.rules.canonical import sha256
from pointsman.service.submissions import read_file

GOOD = {"score": 84, "score_alt1": 84, "score_alt2": 84.0, "evidence": "source:CALL, source:SCORE."}
SOURCES = {"CALL": "The call", "SCORE": "评分"}
BOM = b"\xef\xbb\xbf"


@pytest.fixture
def failures(tmp_path):
    def check(claims, files=None, sources=SOURCES):
        for name, content in ({"claims.json": claims, "sources.json": sources} | (files or {})).items():
            content = json.dumps(content) if isinstance(content, dict | list) else content
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(
            map(str, check_claims(tmp_path / "claims.json", tmp_path / "sources.json", read_file).failures)
        )

    return check


def hashed(claims):
    return claims | {
        "content_sha256": sha256(json.dumps(claims, sort_keys=True, ensure_ascii=False).encode())
    }


def test_good_claims_pass_however_they_are_saved(failures):
    claims = hashed(GOOD | {"note": "京张 resource:none, source: the archive", "pull": 1468})
    assert failures(claims) == []
    assert (
        failures(BOM + json.dumps(claims, indent=2, ensure_ascii=False).replace("\n", "\r\n").encode()) == []
    )


@pytest.mark.parametrize(
    ("claims", "words"),
    [
        (GOOD | {"score_alt2": 85}, "#/score: its places disagree"),
        (GOOD | {"deep": [{"area": 1, "area_alt1": 1}]}, "#/deep/0/area_alt2: this is missing"),
        (GOOD | {"ok": 1, "ok_alt1": True, "ok_alt2": 1}, "#/ok_alt1: this is not a number"),
        (GOOD | {"deep": {"er": ["见source:GHOST的表"]}}, "#/deep/er/0: it cites `GHOST`"),
        (GOOD | {"evidence": "source: CALL"}, "sources.json#/SCORE: nothing cites"),
        (hashed(GOOD) | {"extra": "x"}, "#/content_sha256: the SHA-256 of the other claims does not match"),
        ({"score": 84, "evidence": GOOD["evidence"]}, "no number is compared"),
        (GOOD | {"n": {"value": 1, "in": "../claims.json#/score"}}, "not a path inside"),
        (GOOD | {"n": {"value": 1, "in": "gone.csv#a/b"}}, "no file `gone.csv`"),
    ],
)
def test_each_fault_fails_with_its_place(failures, claims, words):
    (found,) = failures(claims)
    assert words in found


@pytest.mark.parametrize("claims", [{}, hashed({}), {"a": [], "b": " ", "c": None}])
def test_empty_claims_fail(failures, claims):
    assert failures(claims, sources={}) == ["claims.json: it claims nothing."]


@pytest.mark.parametrize(
    "claims", ["", "[]", '{"a": 1, "a": 2}', '{"a": NaN}', '{"a": 1e999}', "{}".encode("utf-16")]
)
def test_unreadable_claims_are_bad_input(failures, claims):
    with pytest.raises(PointsmanError, match=r"claims\.json") as raised:
        failures(claims)
    assert raised.value.code == "bad_input"


@pytest.mark.parametrize(
    ("pointer", "content"),
    [
        ("m.json#/runs/1/score", {"runs": [{}, {"score": 1234.5}]}),
        ("t.csv#v10/score", "version,score\nv9,1\nv10,1234.5\n"),
        ("t.csv#v10/score", BOM + b'Scores,\r\n,\r\nVersion , Score\r\n"v10","1,234.50"\r\n,\r\n'),
        ("t.csv#v10/score", "sep=;\r\nversion;score\r\nv10;1.234,50 €\r\n"),
        ("t.csv#v10/score", "version\tscore\rv10\t1234.5\r"),
        ("r.md#v10/得分", "# 表\r\n\r\n| 版本 | 得分 |\r\n|---|--:|\r\n| **v10** | １２３４.５ |\r\n"),
        ("r.md#Final score", "The underscore is 7.\nThe **final score** of v10 is 1,234.5.\n"),
    ],
)
def test_a_claim_is_compared_with_the_file_that_it_points_into(failures, pointer, content):
    files = {pointer.partition("#")[0]: content}
    assert failures(GOOD | {"n": {"value": 1234.5, "in": [pointer]}}, files) == []
    (found,) = failures(GOOD | {"n": {"value": 1234, "in": [pointer]}}, files)
    assert f"it claims 1234, but {pointer} holds 1234.5" in found


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("version;score\nv10;1.234\n", "may be a thousand or a decimal"),
        ("version,score\nv10,1,234\n", "more cells than the heading"),
        ("version,score\nv10,1\nv10,2\n", "2 rows are named"),
        ("version,points\nv10,1\n", "no column `score`"),
        ("version,score\nv10,\n", "is not a number"),
    ],
)
def test_an_ambiguous_table_is_not_guessed_at(failures, content, words):
    (found,) = failures(GOOD | {"n": {"value": 1, "in": "t.csv#v10/score"}}, {"t.csv": content})
    assert words in found


@given(st.decimals(-(10**9), 10**9, places=2))
def test_a_spreadsheets_number_reads_the_same_in_either_convention(number):
    english = f"{number:,}"
    german = english.translate(str.maketrans(",.", ".,"))
    for table in (f'a,b\nx,"{english}"\n', f"a;b\nx;{german}\n"):
        assert figures.in_csv(table, "x/b") == [Decimal(number)]


@pytest.mark.parametrize(
    ("saved", "words"),
    [(b"a\r\nb\r\n", "only the line ends"), (BOM + b"a\nb\n", "byte-order mark"), (b"a\nc\n", "it is ")],
)
def test_a_hash_mismatch_says_when_it_is_only_line_ends(failures, saved, words):
    claims = GOOD | {"report": {"file": "r.md", "sha256": sha256(b"a\nb\n").upper()}}
    assert failures(claims, {"r.md": b"a\nb\n"}) == []
    (found,) = failures(claims, {"r.md": saved})
    assert words in found


def test_two_language_versions_carry_the_same_numbers_and_citations(failures):
    claims = GOOD | {"translations": ["en.md", "zh.md"]}
    english = "1. It scored 84, with 1.2 million visits over 9 km (source:SCORE).\n"
    assert (
        failures(
            claims, {"en.md": english, "zh.md": "一、得分84，120万人次，全长9千米（source：SCORE）。\r\n"}
        )
        == []
    )
    assert failures(claims, {"en.md": english, "zh.md": "\n得分85，120万人次，全长9千米。"}) == [
        "en.md, line 1: the number 84 is not in zh.md.",
        "en.md: it cites `SCORE`, and zh.md does not.",
        "zh.md, line 2: the number 85 is not in en.md.",
    ]


def test_the_command_lists_every_failure_and_needs_no_configuration(project):
    (project.folder / "s.json").write_text(json.dumps(SOURCES))
    for claims, status, lines in (
        (GOOD, 0, 1),
        (GOOD | {"score": 1, "evidence": "source:X"}, 1, 5),
        ([], 2, 0),
    ):
        (project.folder / "c.json").write_text(json.dumps(claims))
        done = project.run("evidence", "check", "c.json", "--sources", "s.json", status=status)
        assert len(done.stdout.splitlines()) == lines
