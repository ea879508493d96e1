"""What people read: no secret on it, nothing hidden in it, and a log that filters."""

import asyncio
import csv
import io
import json

import pytest

from tests.support.world import until

CARD = "4000056655665556"
HIDDEN = "a\u200b\u202e\x1b[2J\r\n\x9b\U000e0041\u3164z"


async def everything_shown(cli, action):
    commands = [["pending"], ["show", action.id], ["log"], ["check"]]
    words = [*commands, *([*each, "--json"] for each in commands), ["log", "--csv"]]
    return "".join([await cli(*each) for each in words])


def files_holding(folder, text):
    return [path.name for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


@pytest.mark.parametrize("secrets", ["[number]", "[]"], ids=["masked", "control"])
async def test_a_secret_reaches_the_tool_and_no_screen_log_or_proof(office, cli, secrets):
    policy = f"tools: {{refund: {{secrets: {secrets}, resource: args.card.number, disclose: [card]}}}}\n"
    await office.open(policy)
    action = await office.refund(args={"card": {"number": CARD, "expires": "12/31"}})
    cli.write(policy + "default: deny")  # so that `check` replays the call
    screens = [
        await everything_shown(cli, action),
        await cli("approve", action.id, "--yes", "--set", "amount=5"),
    ]
    assert CARD in (await office.outcome(action)).result["receipt"]
    screens += [
        await everything_shown(cli, action),
        await cli("proof", action.id),
        await cli("proof", "--all"),
    ]
    assert all("12/31" in screen for screen in screens)
    assert [CARD in screen for screen in screens] == [secrets == "[]"] * 5


async def test_an_error_that_quotes_a_secret_is_masked(office, cli):
    await office.open("tools: {refund: {secrets: [number]}}\nrules: [{when: args.amount > 1, then: deny}]")
    action = await office.refund(args={"card": {"number": int(CARD * 2)}})
    assert "out of range" in action.reason and CARD not in await everything_shown(cli, action)


async def test_only_disclosed_arguments_are_in_the_ledger_in_clear(office, cli):
    await office.open("default: allow\ntools: {refund: {disclose: [amount]}}")
    await office.refund(4242, args={"note": "private words"})
    entries = "".join(
        json.loads(line).get("entry", "") for line in (await cli("proof", "--all")).splitlines()
    )
    assert '"amount":4242' in entries and "private words" not in entries


@pytest.mark.parametrize("keep", ["false", "true"], ids=["erased", "control"])
async def test_values_that_are_not_kept_are_in_no_file_once_an_action_is_settled(office, cli, keep):
    await office.open(f"""
tools: {{refund: {{keep_values: {keep}}}}}
rules:
  - {{when: args.amount == 1, then: allow}}
  - {{when: args.amount == 4, then: deny}}
  - {{when: args.amount == 6 && int(args.note) > 0, then: deny}}
""")
    ends = ["allowed", "edited", "rejected", "denied", "off schema", "unevaluated"]
    amounts = [1, 2, 3, 4, "5", 6]
    actions = [
        await office.refund(
            n, args={"note": f"private {end}", "card": {"n": 2**70} if n == 6 else None}, key=end
        )
        for n, end in zip(amounts, ends, strict=True)
    ]
    assert actions[0].result["note"] == "private allowed" and "private edited" in await cli("pending")
    await office.approve(actions[1].id, "--set", 'note="private revision"')
    await office.outcome(actions[1])
    await cli("reject", actions[2].id, "--yes")
    again = await office.refund(1, args={"note": "private allowed", "card": None}, key="allowed")
    assert (again.state, again.replayed, again.result is None) == ("succeeded", True, keep == "false")
    if keep == "false":
        await until(lambda: not files_holding(cli.folder, "private "))
    await office.stack.aclose()
    for text in (*(f"private {end}" for end in (*ends, "revision")), str(2**70)):
        assert bool(files_holding(cli.folder, text)) == (keep == "true"), text
    await cli("verify")


async def test_hidden_characters_are_escaped_on_every_screen_and_sent_on_unchanged(office, cli):
    await office.open("tools: {refund: {resource: args.order_id}}")
    action = await office.refund(order=HIDDEN, args={"card": {HIDDEN: "退款"}}, context={"why": HIDDEN})
    screens = await everything_shown(cli, action) + await cli(
        "approve", action.id, "--yes", "--reason", HIDDEN
    )
    await office.outcome(action)
    screens += await everything_shown(cli, action) + await cli("verify")
    assert not set(screens) & set("\u200b\u202e\x1b\r\x9b\U000e0041\u3164") and "退款" in screens
    assert "a\\u200b\\u202e\\u001b[2J\\r\\n\\u009b" in await cli("show", action.id)
    assert (
        (await cli.data("show", action.id))["args"]["order_id"]
        == office.shop.refunds[0]["order_id"]
        == HIDDEN
    )


async def test_the_log_filters_by_agent_tool_resource_state_and_time(office, cli, later):
    await office.open("tools: {refund: {resource: args.order_id}}\nrules: [{tool: close_*, then: deny}]")
    a, b = await office.refund(order="A1", agent="a"), await office.refund(order="B2", agent="b")
    later(1800)
    c = await office.gateway.call("close_ticket", {"ticket": "T"}, agent="a")
    for words, wanted in [
        (["--agent", "a"], [a, c]),
        (["--tool", "ref*"], [a, b]),
        (["--resource", "B2"], [b]),
        (["--state", "denied"], [c]),
        (["--since", "10m"], [c]),
        (["--until", "10m", "--since", "2001-03-01T14:00+08:00", "--agent", "a"], [a]),
        ([b.id], [b]),
    ]:
        rows = map(json.loads, (await cli("log", "--json", *words)).splitlines())
        assert [row["id"] for row in rows] == [action.id for action in wanted], words
    assert await cli("log", "--agent", "nobody") == "No entry matches.\n"
    assert "Did you mean `held`" in await cli("log", "--state", "hold", status=2)
    assert "is not a time" in await cli("log", "--since", "01/02/2031", status=2)


async def test_a_line_of_the_log_says_who_did_what(office, cli):
    await office.open("tools: {refund: {resource: args.order_id}}")
    action = await office.refund(agent="support")
    await office.approve(action.id)
    requested, voted = (await cli("log", action.id)).splitlines()[:2]
    assert f"{action.id}  held  support: refund A1" in requested
    assert voted.endswith(f"{action.id}  olga: pass as owner, signed")


async def test_a_query_lines_up_its_columns_and_takes_only_the_whole_ledger(office, cli):
    await office.open("default: allow\nrules: [{when: args.amount > 1, then: gentle}]")
    actions = [await office.refund(amount) for amount in (1, 2)]
    await office.approve(actions[1].id)
    await office.outcome(actions[1])
    for name, words in {
        "trust": ["trust"],
        "all": ["proof", "--all"],
        "part": ["proof", actions[0].id],
    }.items():
        (cli.folder / name).write_text(await cli(*words))
    heading, *rows = (await cli("query", "all", "--trust", "trust")).splitlines()[:3]
    assert "resource" not in heading and [row.index("{") for row in rows] == [heading.index("args")] * 2
    assert "proof --all" in await cli("query", "part", "--trust", "trust", status=1)


async def test_cells_stay_text_in_a_spreadsheet(office, cli):
    await office.open("tools: {refund: {resource: args.order_id}}")
    cells = {
        "=1+1": "'=1+1",
        " @SUM(A1)": "' @SUM(A1)",
        "＝1": "'＝1",
        "\t=1": "\\t=1",
        "a;-1+1": "a;'-1+1",
        "007": "'007",
        "9007199254740993": "'9007199254740993",
        '订单, "1"': '订单, "1"',
    }
    for order in cells:
        await office.refund(order=order)
    rows = csv.DictReader(io.StringIO(await cli("log", "--csv", "--tool", "refund")))
    assert [row["resource"] for row in rows] == list(cells.values())


async def test_the_log_follows_live(office, cli):
    await office.open("default: gentle")
    words = ("log", "--follow", "--json", "--tool", "refund")
    follower = await asyncio.create_subprocess_exec(
        cli.program, *words, cwd=cli.folder, stdout=asyncio.subprocess.PIPE
    )
    try:
        for amount in (1, 2):
            action = await office.refund(amount)
            assert json.loads(await follower.stdout.readline())["id"] == action.id
    finally:
        follower.kill()
        await follower.wait()
