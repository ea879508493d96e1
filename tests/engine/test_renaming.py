"""A tool keeps its business keys, halts, rules, budgets and undos under another name."""

import json
from contextlib import suppress

import pytest

from pointsman import Conflict, Gateway, PointsmanError
from tests.support.terminal import Tiny

TOOLS = [{"name": name} for name in ("pay", "cancel", "ship", "drop", "wipe", "mail")]
POLICY = """
default: allow
tools:
  bank/pay: {once_per: args.order, undo: {tool: bank/cancel, args: {order: args.order}}}
rules:
  - {tool: drop, then: deny}
  - {when: "tool.name == 'wipe'", then: deny}
  - {tool: pay, when: args.order == 'big', then: gentle}
budgets: [{name: one, tool: bank/mail, per: tool.name, limit: 1, window: 1h}]
"""


def upstreams(**servers):
    entries = {name: {"command": tiny.command, "prefix": prefix} for name, (tiny, prefix) in servers.items()}
    return f"upstreams: {json.dumps(entries)}"


@pytest.mark.parametrize(("name", "prefix"), [("bank", "eu_"), ("money", ""), ("money", "eu_")])
async def test_all_that_was_said_of_a_tool_follows_it(cli, tmp_path, name, prefix):
    tiny = Tiny(tmp_path, tools=TOOLS)
    cli.write(upstreams(bank=(tiny, "")) + POLICY)
    await cli("init", "--as", "olga")
    async with Gateway.open(cli.config) as gateway:
        paid, held = [await gateway.call("pay", {"order": order}) for order in ("A1", "big")]
        await gateway.call("mail")
    await cli("halt", "--tool", "ship")

    cli.write(upstreams(**{name: (tiny, prefix)}) + POLICY)
    async with Gateway.open(cli.config) as gateway:
        with pytest.raises(Conflict, match=paid.id):
            await gateway.call(f"{prefix}pay", {"order": "A1", "note": "again"})
        codes = [
            (await gateway.call(prefix + tool, {"n": 2})).code for tool in ("ship", "drop", "wipe", "mail")
        ]
        assert codes == ["halted", "denied", "denied", "budget"]
        await cli("approve", held.id, "--yes")
        assert (await gateway.wait(held.id)).state == "succeeded"
    await cli("undo", paid.id, "--yes")
    assert [call["tool"] for call in tiny.calls] == ["pay", "mail", "pay", "cancel"]
    await cli("verify")


async def test_two_upstreams_with_the_same_tools_stay_two(cli, tmp_path):
    tiny, policy = (
        Tiny(tmp_path, tools=TOOLS),
        "\ndefault: allow\ntools: {eu/pay: &c {once_per: args.order}, us/pay: *c}",
    )

    async def pays(tool, **servers):
        cli.write(upstreams(**{name: (tiny, prefix) for name, prefix in servers.items()}) + policy)
        async with Gateway.open(cli.config) as gateway:
            return not (await gateway.call(tool, {"order": "A1"})).replayed

    assert await pays("eu_pay", eu="eu_")
    assert await pays("us_pay", eu="eu_", us="us_")
    with pytest.raises(PointsmanError, match="not clear whose"):
        await pays("pay", world="")
    assert not await pays("us_pay", europe="eu_", america="us_")
    with pytest.raises(PointsmanError, match="names of one upstream"):
        await pays("pay", europe="eu_", eu="")


async def test_a_rename_pins_no_changed_tool(cli, tmp_path):
    tiny = Tiny(tmp_path, tools=TOOLS)
    for name, code in (("bank", None), ("money", "tool_changed")):
        cli.write(upstreams(**{name: (tiny, "")}) + "\ndefault: allow")
        async with Gateway.open(cli.config) as gateway:
            assert (await gateway.call("pay", {"by": name})).code == code
        tiny.offer([{"name": "pay", "description": "Pay someone else."}, *TOOLS[1:]])


async def test_a_rename_and_another_once_per_at_one_go_forget_no_key(cli, tmp_path):
    tiny = Tiny(tmp_path, tools=TOOLS)
    for name, once_per in (("bank", "[args.order, args.by]"), ("money", "args.order")):
        cli.write(
            upstreams(**{name: (tiny, "")})
            + f"\ndefault: allow\nadmin_grade: allow\ntools: {{{name}/pay: {{once_per: {once_per}}}}}"
        )
        async with Gateway.open(cli.config) as gateway:
            with suppress(Conflict):
                await gateway.call("pay", {"order": "A1", "by": name})
    assert len(tiny.calls) == 1
