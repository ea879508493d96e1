"""Finding one's way on the command line."""

import getpass
import subprocess
import sys

import pytest


def test_the_help_begins_with_what_a_newcomer_needs(cli):
    said = cli.run("--help").stdout
    places = [
        said.index(words) for words in ("Start here:", "  init ", "  pending ", "  halt ", "  admission ")
    ]
    assert places == sorted(places)
    assert "Usage: pointsman approve [OPTIONS] ID" in cli.run("approve", "-h").stdout


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("aprove a1", "Did you mean `approve`?"),
        ("--config x.yaml pending", "Options follow the command's name"),
        ("init mcp-server-git -r repo", "Put `--` before the server's command"),
        ("evidence bundle t1 --server http://127.0.0.1", "does not work through a server"),
        ("plan run plan.yaml --server http://127.0.0.1", "POINTSMAN_TOKEN names the agent"),
        ("agents add bot --oidc --token-from X", "not both"),
        ("log --since yesterday", "is not a time"),
    ],
)
def test_a_slip_gets_advice_and_nothing_is_done(cli, words, advice):
    assert advice in cli.run(*words.split(), status=2).stderr
    assert list(cli.folder.iterdir()) == []


def test_a_role_that_nothing_uses_gets_a_warning(cli):
    cli.write("grades: {medium: [owner, lawyer]}")
    cli.run("init")
    assert cli.run("people", "add", "lena", "--role", "lawyer", "--yes").stderr == ""
    for verb, name in (("add", "piet"), ("invite", "pia")):
        warned = cli.run("people", verb, name, "--role", "profesional", "--yes").stderr
        assert "Did you mean `professional`?" in warned


def test_a_user_with_no_login_name_can_halt(cli, monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: {}["no entry in passwd"])
    assert cli.json("init")["person"] == "user"
    assert cli.json("halt")["state"] == "halted"


def test_pending_starts_without_the_heavy_libraries(cli):
    cli.run("init")
    command = [sys.executable, "-X", "importtime", "-m", "pointsman", "pending"]
    times = subprocess.run(command, cwd=cli.folder, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in times.splitlines()}
    assert "sqlite3" in imported and not imported & {"pydantic", "mcp", "starlette", "httpx2"}
