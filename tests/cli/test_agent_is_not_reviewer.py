"""A key is protected by default, and one that is not does not sign inside a guarded client."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from pointsman.keys.clients import Clients, identity
from pointsman.keys.keys import Home, is_locked
from tests.cli.test_reviews import at_a_terminal
from tests.http.running import Server
from tests.support.outside import program
from tests.support.project import POINTSMAN

EVENT = json.dumps(
    {"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {}, "tool_use_id": "1", "cwd": "/"}
)
HOOK = f"echo {shlex.quote(EVENT)} | {POINTSMAN} hook"
REGISTER = "from pointsman.keys.clients import Clients; Clients('ledger').register()"
INSIDE = "from pointsman.keys.clients import Clients; print('inside', Clients('ledger').enclosing())"
REFUSAL = "An agent must leave this to a person"
# It starts its proxy or hook, and then its agent uses a shell.
CLIENT = """
import json, subprocess, sys
start, given, commands = json.loads(sys.argv[1])
subprocess.run(start, input=given.encode(), capture_output=True)
done = [subprocess.run(c, shell=True, input="", capture_output=True, text=True) for c in commands]
print(json.dumps([[each.returncode, each.stdout + each.stderr] for each in done]))
"""


def python(code):
    return shlex.join([sys.executable, "-c", code])


def as_agent(folder, start, *commands, given="", env=None):
    path = {"PATH": f"{Path(POINTSMAN).parent}{os.pathsep}{os.environ['PATH']}"}
    words = [sys.executable, "-c", CLIENT, json.dumps([start, given, commands])]
    return json.loads(subprocess.check_output(words, cwd=folder, env=os.environ | path | (env or {})))


@pytest.fixture
async def held(office):
    await office.open("default: gentle")
    action = await office.refund()
    await office.stack.aclose()
    return action.id


@pytest.mark.parametrize("door", ["proxy", "hook"])
async def test_an_agent_cannot_approve_and_a_person_outside_its_client_can(cli, held, door):
    tries = [f"pointsman approve {held}", f"pointsman approve {held} --yes"]
    start = ["sh", "-c", f"POINTSMAN_HOME=elsewhere pointsman {door}; true"]
    for status, said in as_agent(cli.folder, start, *tries, given=EVENT):
        assert status == 1 and REFUSAL in said and "people protect" in said and "--yes" not in said
    assert (await cli.data("show", held))["state"] == "held"
    assert (await cli.data("approve", held, "--yes"))["state"] == "ready"


async def test_a_client_with_no_proxy_on_this_store_signs(cli, held, tmp_path):
    (other := tmp_path / "other.yaml").write_text("default: allow")
    start = [POINTSMAN, "proxy", "--config", str(other)]
    assert as_agent(cli.folder, start, f"pointsman approve {held} --yes")[0][0] == 0


async def test_nothing_else_is_signed_for_an_agent_and_it_can_still_halt(cli, held):
    cli.write("default: allow\npublic_url: http://localhost:1")
    tries = [
        "pointsman halt",
        "pointsman resume --yes",
        "pointsman apply --yes",
        "pointsman people add eve --role owner --yes",
        "pointsman people invite eve --role owner --yes",
        "pointsman console",
        f"pointsman undo {held} --yes",
        "POINTSMAN_NEW_PASSPHRASE=mine pointsman people protect",
    ]
    halted, *others = as_agent(cli.folder, [POINTSMAN, "proxy"], *tries)
    assert halted[0] == 0 and "Halted" in halted[1] and "(not signed in)" in await cli("pending")
    assert [(status, REFUSAL in said) for status, said in others] == [(1, True)] * len(others), others


def test_a_hook_on_a_server_counts_too(tmp_path):
    with Server(tmp_path, config="default: gentle").serving() as server:
        token = server.token("claude-code")
        start = ["env", f"POINTSMAN_TOKEN={token}", POINTSMAN, "hook"]
        tries = ["pointsman agents add eve --yes", "pointsman halt"]
        env = server.env | {"POINTSMAN_SERVER": server.url}
        added, halted = as_agent(tmp_path, start, *tries, given=EVENT, env=env)
    assert (added[0], REFUSAL in added[1], halted[0]) == (1, True, 0)


async def test_a_key_that_was_given_a_passphrase_signs_anywhere_but_only_with_it(cli, held):
    await cli("people", "protect", env={"POINTSMAN_NEW_PASSPHRASE": "sesame"})
    approve = f"pointsman approve {held} --yes"
    tries = [approve, f"POINTSMAN_PASSPHRASE=sesame {approve}"]
    without, with_it = as_agent(cli.folder, [POINTSMAN, "proxy"], *tries)
    assert (without[0], "needs its passphrase" in without[1], with_it[0]) == (1, True, 0)


@pytest.mark.parametrize(
    "wrapper",
    [
        "exec {}",
        "{}; true",
        "cat | {} | cat",
        "timeout 60 {}; true",
        "bash -lc {quoted}; true",
        "exec {uv} run --offline --no-project {}",
        "exec {npx} --offline --no-update-notifier -c {quoted}",
        "exec {python} -c 'import subprocess, sys; subprocess.run(sys.argv[1:])' {}",
    ],
)
def test_the_client_is_found_behind_a_wrapper_and_nothing_above_it_counts(tmp_path, wrapper):
    programs = {"uv": Path(sys.executable).with_name("uv"), "python": sys.executable}
    programs["npx"] = "npx" in wrapper and program("npx")
    line = wrapper.format(python(REGISTER), quoted=shlex.quote(python(REGISTER) + "; true"), **programs)
    ((_, said),) = as_agent(tmp_path, ["sh", "-c", line], python(INSIDE))
    assert "(process" in said and Clients("ledger").enclosing() is None


@pytest.mark.parametrize("typed", ["echo | {}", "{} < /dev/null", "echo | timeout 60 {}", "{}"])
@pytest.mark.parametrize("shell", ["bash", "bash --norc -i", "bash --init-file /dev/null -i", "sh"])
def test_a_person_who_ran_it_by_hand_is_not_locked_out_of_their_shell(shell, typed):
    lines = f"{typed.format(python(REGISTER))}\n{python(INSIDE)}\n"
    options = {"input": lines, "capture_output": True, "text": True, "start_new_session": True}
    assert "inside None" in subprocess.run(shell.split(), **options).stdout
    assert Clients("ledger").enclosing() is None


def test_a_process_that_only_has_a_clients_old_id_signs(tmp_path):
    subprocess.run([sys.executable, "-c", REGISTER], input=b"", check=True)
    assert Clients("ledger").enclosing()
    (record,) = (tmp_path / "home/clients").glob(f"*.{os.getpid()}-*")
    record.rename(str(record).replace(identity(psutil.Process()), f"{os.getpid()}-1"))
    assert Clients("ledger").enclosing() is None


def test_a_home_that_cannot_be_written_stops_no_hook(project, tmp_path):
    project.write("default: allow")
    (blocked := tmp_path / "file").touch()
    env = os.environ | {"POINTSMAN_HOME": str(blocked / "home")}
    assert subprocess.run(HOOK, shell=True, cwd=project.folder, env=env).returncode == 0


def test_at_a_terminal_a_new_key_is_protected_unless_told_not_to(cli):
    twice = ("New passphrase", "sesame"), ("Repeat", "sesame")
    status, screen = at_a_terminal(cli, ["init", "--as", "olga", "--yes"], *twice)
    assert status == 0 and "sesame" not in screen and is_locked(*Home().keys_of("olga"))
    add, unlock = ["people", "add", "--role", "owner", "--yes"], ("Passphrase for /", "sesame")
    assert at_a_terminal(cli, [*add, "piet"], *twice, unlock)[0] == 0
    assert at_a_terminal(cli, [*add, "pia", "--no-passphrase"], unlock)[0] == 0
    assert [is_locked(*Home().keys_of(name)) for name in ("piet", "pia")] == [True, False]


def test_with_no_terminal_init_says_that_the_key_is_open_and_how_to_protect_it(cli):
    assert "pointsman people protect --as olga" in cli.run("init", "--as", "olga").stderr
