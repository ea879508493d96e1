"""`pointsman hook`, called as Claude Code calls it: exit status 2 blocks, and any other lets the call run."""

import json
import os
import subprocess
import uuid

import pytest

from tests.http.running import Server, eventually
from tests.support.project import CLIENT

CONFIG = """
default: allow
rules:
  - {tool: Bash, when: args.command.contains("git push"), then: gentle}
  - {tool: Write, when: args.file_path.endsWith(".env"), then: deny, reason: Secrets are set by hand.}
"""


def event(tool="Bash", cwd="/repo", **tool_input):
    use = {"tool_name": tool, "tool_input": tool_input, "tool_use_id": uuid.uuid4().hex}
    return json.dumps({"hook_event_name": "PreToolUse", "session_id": "s1", "cwd": cwd, "new": 1} | use)


def allows(answer):
    status, told = answer
    return status == 0 and json.loads(told)["hookSpecificOutput"]["permissionDecision"] == "allow"


class Host(Server):
    def start(self, *options, **env):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        env = os.environ | self.hook_env | env
        return subprocess.Popen(
            [*CLIENT, self.program, "hook", *options], cwd="/", env=env, text=True, **pipes
        )

    def ask(self, text, *options, **env):
        out, errors = (hook := self.start(*options, **env)).communicate(text)
        return hook.returncode, out + errors

    def held(self):
        return [each["id"] for each in self.json("pending") if each["state"] == "held"]


@pytest.fixture(scope="module", params=["local", "server"])
def host(request, tmp_path_factory):
    made = Host(tmp_path_factory.mktemp("host"), config=CONFIG)
    if request.param == "local":
        made.hook_env = {"CLAUDE_PROJECT_DIR": str(made.folder)}
        yield made
    else:
        with made.serving():
            made.hook_env = {"POINTSMAN_SERVER": made.url, "POINTSMAN_TOKEN": made.token("claude-code")}
            yield made


def test_the_policy_decides_and_an_allowed_command_may_be_run_again(host):
    assert [host.ask(event(command="make test")) for _ in range(2)] == [(0, "")] * 2
    status, told = host.ask(event("Write", file_path="/repo/.env", content="x"))
    assert status == 2 and "Secrets are set by hand." in told


def test_an_approval_lets_one_retry_through_in_the_same_folder(host):
    status, told = host.ask(event(command="git push"))
    (held,) = host.held()
    assert status == 2 and f"pointsman approve {held}" in told
    host.run("approve", held, "--yes")
    assert host.ask(event(command="git push", cwd="/other"))[0] == 2
    assert allows(host.ask(event(command="git push", description="Reworded")))
    assert host.ask(event(command="git push"))[0] == 2
    host.run("approve", host.held()[-1], "--yes")
    assert allows(host.ask(event(command="git push")))
    host.run("reject", *host.held(), "--yes")


def test_a_grant_is_answered_with_allow_until_it_is_revoked(host):
    assert host.ask(event(command="git push a"))[0] == 2
    where = ["--server", host.url] if "POINTSMAN_SERVER" in host.hook_env else []
    made = host.json("approve", *host.held(), "--grant", "1h", "--uses", "5", "--yes", *where)["granted"][
        "id"
    ]
    assert allows(host.ask(event(command="git push b")))
    assert [(each["id"], each["used"]) for each in host.json("grants", "list", *where)] == [(made, 1)]
    assert [each["state"] for each in host.json("grants", "revoke", "--all", *where)] == ["ended"]
    assert host.ask(event(command="git push c"))[0] == 2
    host.run("reject", *host.held(), "--yes")


def test_it_waits_for_a_reviewer_and_passes_their_edit_on(host):
    hook = host.start("--wait", "200")
    hook.stdin.write(event(command="git push --force"))
    hook.stdin.close()
    host.run("approve", *eventually(host.held), "--yes", "--set", 'command="git push origin fix"')
    told = json.loads(hook.stdout.read())["hookSpecificOutput"]
    assert (hook.wait(), told["permissionDecision"]) == (0, "allow")
    assert told["updatedInput"] == {"command": "git push origin fix"}


@pytest.mark.parametrize("host", ["local"], indirect=True)
def test_every_fault_blocks(host, tmp_path):
    (tmp_path / "pointsman.yaml").write_text("default: [")
    (tmp_path / "msgspec.py").write_text("raise SystemExit(1)")
    fine = event(command="ls")
    for words, (status, told) in {
        "not a PreToolUse": host.ask("{"),
        "'Stop'": host.ask(fine.replace("PreToolUse", "Stop")),
        "pointsman.yaml": host.ask(fine, CLAUDE_PROJECT_DIR=str(tmp_path)),
        "POINTSMAN_TOKEN": host.ask(fine, "--server", "http://localhost"),
        "The hook failed": host.ask(fine, PYTHONPATH=str(tmp_path)),
    }.items():
        assert status == 2 and words in told, told


@pytest.mark.parametrize("host", ["local"], indirect=True)
def test_it_blocks_by_itself_when_it_is_stuck(host):
    with host.start() as hook:  # its input never ends
        assert hook.wait() == 2
        assert "No ruling came in time" in hook.stderr.read()
