"""A halt says when its name is mistaken, and a later reviewer of a policy is shown its warnings."""

import pytest

from pointsman.store import history


@pytest.mark.parametrize(
    ("option", "wrong", "right"),
    [
        ("--tool", "refnud", "refund"),
        ("--tool", "ref*", "refund"),
        ("--agent", "Support", "support"),
        ("--agent", "billing", "support"),
        ("--task", "nightly ", "nightly"),
    ],
)
async def test_a_mistaken_name_is_recorded_and_the_nearest_is_named(office, cli, option, wrong, right):
    await office.open("default: allow")
    await office.refund(1, agent="support", task="nightly")
    said = await cli("halt", option, wrong, status=1)
    assert "Halted" not in said and f"pointsman halt {option} {right}" in said
    assert wrong.strip() in await cli("pending")
    assert (await office.refund(2, agent="support", task="nightly")).state == "succeeded"
    assert "Warning" not in await cli("halt", option, right)
    assert (await office.refund(3, agent="support", task="nightly")).code == "halted"


async def test_a_name_from_long_ago_is_right_and_one_never_called_may_be(office, cli, monkeypatch):
    await office.open("default: allow")
    await office.refund(agent="a_1", task="夜间 50%")
    assert "No tool named" in await cli("halt", "--tool", "close_ticket")
    monkeypatch.setattr(history, "recent_actions", lambda tx: [])
    for scope in (["--tool", "python/refund"], ["--agent", "a_1"], ["--task", "夜间 50%"]):
        assert "Warning" not in await cli("halt", *scope)


def test_upstreams_tools_are_known_with_none_started(cli, tiny):
    (cli.folder / "own.py").write_text("def wire(amount: int): ...")
    cli.write(tiny.upstream.replace("]}", "], prefix: t_}") + "  own: {python: own.py}\n")
    cli.run("init")
    (cli.folder / "own.py").write_text("open('started', 'w')\ndef wire(amount: int): ...")
    cli.write(cli.config.read_text() + "defualt: allow")
    for name in ("t_pay", "tiny/pay", "wire", "own/wire"):
        assert cli.run("halt", "--tool", name).stderr == ""
    assert cli.json("halt", "--tool", "t_pya", status=1)["nearest"] == "t_pay"
    assert "Did you mean" in cli.run("halt", "--tool", "nothing_like_it", status=1).stderr
    assert not (cli.folder / "started").exists()


def test_a_later_reviewer_of_a_policy_sees_its_warnings(cli, tiny):
    cli.write(tiny.upstream + "admin_grade: medium")
    cli.run("init", "--as", "olga")
    cli.run("people", "add", "piet", "--role", "professional", "--yes")
    cli.write(
        tiny.upstream + "rules: [{tool: pays, then: deny}, {tool: pay, when: args.amount < 5, then: allow}]"
    )
    shown = cli.run("approve", cli.json("apply", "--yes")["id"], "--as", "piet", "--yes").stdout
    assert "Did you mean `pay`?" in shown and "a negative `args.amount`" in shown
