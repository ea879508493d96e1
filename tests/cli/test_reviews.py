"""People, their keys and their votes."""

import asyncio
import os
import pty
import select
import subprocess
import termios
import time

import pytest

from tests.support.outside import program
from tests.support.world import until

GRADED = """\
rules:
  - {tool: refund, when: args.amount > 100, then: medium}
  - {tool: refund, when: args.amount > 1000, then: steep}
  - {tool: refund, when: args.amount > 9000, then: deny, reason: Ask finance.}
"""
TEAM = {"piet": "professional", "pia": "public", "otto": "owner,professional"}


async def test_each_grade_runs_after_its_last_vote_and_not_before(office):
    await office.open(GRADED, **TEAM)
    for amount, people in ((10, ["olga"]), (500, ["piet", "olga"]), (5000, ["pia", "olga", "piet"])):
        action = await office.refund(amount)
        for person in people:
            assert await office.state(action) == "held" and amount not in office.paid
            await office.approve(action.id, "--as", person)
        assert (await office.outcome(action)).state == "succeeded"
    assert office.paid == [10, 500, 5000]


async def test_votes_that_must_not_count_are_refused_and_recorded(office, cli):
    await office.open(GRADED, **TEAM)
    action = await office.refund(500, person="olga")
    await office.approve(action.id, "--as", "otto", "--role", "professional")
    for words, cause in [
        (["--as", "otto"], "Each role needs a different person"),
        (["--as", "olga"], "The agent acts for olga"),
        (["--as", "piet"], "The role professional is filled"),
        (["--as", "pia"], "This review needs owner, professional"),
        (["--as", "piet", "--role", "owner"], "does not have the role owner"),
        (["--as", "agent"], "not an enrolled person"),
    ]:
        assert cause in await cli("approve", action.id, "--yes", *words, status=1)
        assert cause in await cli("log", action.id)
    assert (await office.state(action), office.paid) == ("held", [])


async def test_nobody_can_vote_for_a_person_whose_key_is_elsewhere(office, cli, tmp_path):
    await office.open("default: gentle")
    action, elsewhere = await office.refund(), {"POINTSMAN_HOME": str(tmp_path / "another")}
    assert "not signed" in await cli("approve", action.id, "--as", "olga", "--yes", status=1, env=elsewhere)
    wrong = {"POINTSMAN_KEY": str(cli.folder / ".pointsman/log.key")}
    assert "not from the key" in await cli("approve", action.id, "--yes", status=1, env=wrong)
    assert await office.state(action) == "held"


async def test_one_veto_ends_the_review_for_good_and_no_vote_lifts_a_denial(office, cli):
    await office.open(GRADED, **TEAM)
    action, denied = await office.refund(5000), await office.refund(9999)
    await office.approve(action.id)
    await cli("reject", action.id, "--as", "pia", "--reason", "太多了", "--yes")
    assert "not under review" in await cli("approve", action.id, "--as", "piet", "--yes", status=1)
    assert "Ask finance." in await cli("approve", denied.id, "--yes", status=1)
    outcome = await office.outcome(action)
    assert (outcome.state, outcome.reason, office.paid) == ("rejected", "pia rejected it: 太多了", [])


async def test_an_approval_covers_those_arguments_in_any_order_and_no_others(office):
    await office.open("default: gentle")
    first = await office.refund(order="A")
    assert (await office.gateway.call("refund", {"amount": 10, "order_id": "A"})).id == first.id
    await office.approve(first.id)
    assert (await office.refund(order="B")).state == "held"
    await office.outcome(first)
    assert [each["order_id"] for each in office.shop.refunds] == ["A"]


async def test_a_lapsed_review_reads_as_expired_and_asking_again_opens_a_new_one(office, cli):
    await office.open("rules: [{tool: refund, then: gentle, deadline: 200ms}]")
    action = await office.refund()
    lapsed = await office.outcome(action)
    assert lapsed.state == "expired" and "Nobody decided" in lapsed.reason
    assert "expired" in await cli("approve", action.id, "--yes", status=1)
    assert (await office.refund()).id != action.id and office.paid == []


async def test_approved_work_that_is_still_queued_at_its_deadline_has_no_effect(office, cli, later):
    await office.open("default: gentle")
    action = await office.refund()
    await office.stack.aclose()
    assert (await office.approve(action.id))["state"] == "ready"
    assert "as soon as a proxy or server with refund is up, if that is within" in await cli("show", action.id)
    later(3601)
    await office.restart()
    outcome = await office.outcome(action)
    assert (outcome.state, office.paid) == ("expired", []) and "no process sent it" in outcome.reason


async def test_with_nobody_enrolled_a_vote_is_refused_and_recorded(office, cli):
    cli.write("default: gentle")
    await office.restart()
    action = await office.refund()
    assert "not an enrolled person" in await cli("approve", action.id, "--yes", status=1)
    assert "not an enrolled person" in await cli("log", action.id)


async def test_a_revoked_persons_open_votes_stop_counting(office, cli):
    await office.open(GRADED, **TEAM)
    action = await office.refund(500)
    await office.approve(action.id, "--as", "piet")
    await cli("people", "remove", "piet", "--yes")
    assert (await office.approve(action.id))["review"]["waiting_for"] == ["professional"]
    assert "no longer counts" in await cli("show", action.id)
    await office.approve(action.id, "--as", "otto")
    assert (await office.outcome(action)).state == "succeeded"


def test_the_last_owner_cannot_be_removed_and_a_bystander_enrols_nobody(cli):
    cli.run("init", "--as", "olga")
    cli.run("people", "add", "pia", "--role", "public", "--yes")
    assert "too few people" in cli.run("people", "remove", "olga", "--yes", status=1).stderr
    cli.run("people", "add", "eve", "--role", "owner", "--as", "pia", "--yes", status=1)
    cli.run("people", "add", "eve", "--role", "owner", "--as", "eve", "--yes", status=1)
    assert [person["name"] for person in cli.json("people", "list")] == ["olga", "pia"]


def ssh_key(path, passphrase="", kind="ed25519"):
    subprocess.run(
        [program("ssh-keygen"), "-q", "-t", kind, "-a", "1", "-N", passphrase, "-f", path], check=True
    )
    return path


@pytest.mark.parametrize("suffix", ["", ".pub"])
async def test_an_existing_openssh_key_with_a_passphrase_signs(office, cli, tmp_path, suffix):
    cli.write("default: gentle")
    await cli("init", "--as", "olga", "--key", f"{ssh_key(tmp_path / 'id_ed25519', '口令 1')}{suffix}")
    await office.restart()
    action = await office.refund()
    assert "needs its passphrase" in await cli("approve", action.id, "--yes", status=1)
    wrong = {"POINTSMAN_PASSPHRASE": "guess"}
    assert "not the passphrase" in await cli("approve", action.id, "--yes", status=1, env=wrong)
    told = await office.approve(action.id, env={"POINTSMAN_PASSPHRASE": "口令 1"})
    assert told["review"]["votes"][0]["signed"] and "no passphrase" not in await cli("check")
    assert "Halted" in await cli("halt")  # a locked key must not stand in the way


def test_a_key_of_another_kind_or_of_another_person_is_refused(cli, tmp_path):
    cli.run("init", "--key", ssh_key(tmp_path / "mine"))
    add = ("people", "add", "piet", "--role", "owner", "--yes", "--key")
    for path in (ssh_key(tmp_path / "other", kind="ecdsa"), tmp_path / "other.pub", cli.config):
        assert "ssh-keygen -t ed25519" in cli.run(*add, path, status=2).stderr
    assert "a key of their own" in cli.run(*add, tmp_path / "mine.pub", status=1).stderr


def at_a_terminal(cli, words, *answers):
    """Each answer is typed once its prompt has been shown. Returns the exit status and the screen."""
    screen, (ours, theirs) = b"", pty.openpty()
    with subprocess.Popen(
        [cli.program, *words],
        cwd=cli.folder,
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        start_new_session=True,
    ) as process:
        os.close(theirs)
        waiting = list(answers)
        try:
            while select.select([ours], [], [], 60)[0] and (chunk := os.read(ours, 4096)):
                screen += chunk
                if waiting and waiting[0][0].encode() in screen:
                    for _ in range(1000 if "[y/N]" not in waiting[0][0] else 0):
                        if termios.tcgetattr(ours)[3] & termios.ECHO:
                            time.sleep(0.01)  # what is typed before the echo is off is thrown away
                    os.write(ours, waiting.pop(0)[1].encode() + b"\n")
            process.wait(5)
        except OSError:
            process.wait(60)  # the command has closed its terminal
        finally:
            process.kill()
    os.close(ours)
    return process.returncode, screen.decode()


async def test_at_a_terminal_it_shows_the_call_asks_and_hides_the_passphrase(office, cli, tmp_path):
    cli.write("default: gentle")
    await cli("init", "--as", "olga", "--key", ssh_key(tmp_path / "key", "sesame"))
    await office.restart()
    action = await office.refund(4200)
    words = ["approve", action.id]
    refusal = await cli(*words, status=2)
    assert "A person must run this" in refusal and "--yes" not in refusal
    status, screen = await asyncio.to_thread(at_a_terminal, cli, words, ("[y/N]:", ""))
    assert (status, await office.state(action)) == (1, "held") and "Nothing was signed" in screen
    status, screen = await asyncio.to_thread(at_a_terminal, cli, words, ("[y/N]:", "y"), ("/key:", "sesame"))
    assert status == 0 and '{"order_id": "A1", "amount": 4200}' in screen and "sesame" not in screen
    await until(lambda: office.paid == [4200])


@pytest.mark.parametrize("command", ["show", "approve", "reject", "proof", "undo"])
def test_an_id_that_names_nothing_is_bad_input(cli, command):
    cli.run("init")
    for subject in ("a99-zzzz", "", "K1", "a" + "9" * 30, "\x1b[2J"):
        said = cli.run(command, subject, status=2).stderr
        assert said.count("\n") == 1 and "\x1b" not in said
