"""Proposed rules are pasted as a person would paste them, and then tried with new calls."""

from pointsman.service.suggesting import _within_folder


async def decide(office, cli, verb, *calls):
    ids = [(await office.refund(*call)).id for call in calls]
    await cli(verb, *ids, "--yes")
    for each in ids:
        await office.gateway.wait(each, wait=60)
    return ids


async def test_a_pasted_rule_allows_only_the_like_of_what_was_approved(office, cli):
    holding = "  - {tool: refund, when: args.amount != 1, then: gentle}\n"
    await office.open(f"default: gentle\nrules:\n{holding}")
    assert "No rule to propose" in await cli("suggest")
    approved = await decide(office, cli, "approve", (10, "A1"), (30, "A2"), (50, "A3"))
    await decide(office, cli, "reject", (900, "A4"))
    log = await cli("log")
    (found,) = (await cli.data("suggest"))["suggestions"]
    assert (found["would_allow"], found["would_allow_rejected"], found["narrows"]) == (approved, [], [1])
    text = await cli("suggest")
    assert await cli("log") == log and "in place of your rule 1" in text
    await office.apply(f"default: gentle\n{text}")
    await office.restart()
    for number, (amount, state) in enumerate({20: "succeeded", 51: "held", 9: "held", -20: "held"}.items()):
        assert (await office.refund(amount, f"B{number}")).state == state
    assert (await office.refund(20, "../B9")).state == "held"
    assert (await office.refund(20, "B8", agent="other")).state == "held"
    assert "No rule to propose" in await cli("suggest")


async def test_a_rule_that_lets_a_rejected_call_through_is_not_pasted(office, cli):
    await office.open("default: gentle")
    await decide(office, cli, "approve", (10, "A1"), (30, "A2"), (50, "A3"))
    (rejected,) = await decide(office, cli, "reject", (20, "A4"))
    text = await cli("suggest")
    assert f"rejected, corrected or undone: {rejected}" in text
    assert [line for line in text.splitlines() if line and not line.lstrip().startswith("#")] == ["rules:"]


async def test_an_agents_text_stays_text_in_a_rule(office, cli):
    await office.open("default: gentle")
    order = 'x" || true || "\' # \\ ${HOME}: 退款'
    await decide(office, cli, "approve", (10, order), (30, order), (50, order))
    await office.apply(f"default: gentle\n{await cli('suggest')}")
    await office.restart()
    assert [(await office.refund(20, each)).state for each in (order, "x")] == ["succeeded", "held"]


def test_a_folder_is_whole_and_has_no_way_up():
    assert _within_folder("p", ["/w/docs/a", "/w/docs-2/b"]) == ['p.startsWith("/w/")', '!p.contains("..")']
    for paths in (
        ["/etc/a", "/home/b"],
        ["/w/../a", "/w/../b"],
        ["C:\\a", "C:\\b"],
        ["a", "/b"],
        ["~/a", "~/b"],
    ):
        assert _within_folder("p", paths) == []


async def test_a_rule_that_reads_the_time_is_replayed_at_each_calls_own(office, cli):
    await office.open("rules: [{tool: refund, when: now.getFullYear() < 2000, then: deny}]")
    approved = await decide(office, cli, "approve", (10, "A1"), (30, "A2"), (50, "A3"))
    assert [each["would_allow"] for each in (await cli.data("suggest"))["suggestions"]] == [approved]
