"""A refund and its ticket as one plan: automatic, approved, compensated, and unknown."""

from pointsman.demo.crew import enrol, outcome
from pointsman.demo.scene import Heard, McpAgent, Scene
from pointsman.demo.shop_servers import CRASHES, LOCKED, books, refunded, upstreams

POLICY = """\
default: allow
tools:
  get_order: {effect: read}
  get_ticket: {effect: read}
  close_ticket: {failed_when: error.contains("is locked")}
  refund:
    resource: args.order_id
    once_per: args.order_id
    undo: {tool: cancel_refund, args: {refund_id: result.id}}
rules:
  - {tool: refund, when: args.amount > 10000, then: gentle, reason: Refunds over 100.00 need an owner.}
  - {tool: refund, when: args.amount <= 0, then: deny}
"""


async def _submit(agent: McpAgent, order: str, ticket: str, amount: int) -> Heard:
    plan = {
        "title": f"Refund {order} and close {ticket}",
        "steps": [
            {"id": "pay", "tool": "refund", "args": {"order_id": order, "amount": amount}},
            {
                "id": "close",
                "tool": "close_ticket",
                "args": {"ticket": ticket},
                "bind": {"refund_id": "steps.pay.id"},
            },
        ],
        "expect": [
            {"tool": "get_order", "args": {"order_id": order}, "that": f"result.refunded == {amount}"},
            {"tool": "get_ticket", "args": {"ticket": ticket}, "that": "result.closed"},
        ],
    }
    return await agent.plan(plan)


async def scenario(scene: Scene) -> None:
    scene.say("A payment server and a CRM run behind the real proxy. The agent and reviewer are scripted.")
    scene.say("Each plan pays a refund, closes its ticket, and has both read again. The policy, in cents:")
    scene.say(POLICY, 3)
    await enrol(scene, upstreams("payments", "crm") + POLICY)
    agent = await scene.agent("support")

    scene.step("Automatic: a small refund needs nobody.")
    await outcome(scene, agent, await _submit(agent, "A1", "T1", 4200), "resolved")

    scene.step("Approved: for a large one, Olga sees the whole plan and signs once.")
    held = await _submit(agent, "B2", "T2", 85000)
    scene.expect((held.state, refunded(scene.folder, "B2")), ("held", 0), "the large refund")
    await scene.run("approve", held.id, "--yes")
    await outcome(scene, agent, held, "resolved")

    scene.step("Compensated: the CRM refuses to close the ticket, so the refund is taken back.")
    await outcome(scene, agent, await _submit(agent, "C3", LOCKED, 3000), "rolled_back")

    scene.step("Unknown: the CRM dies before it replies. Nothing is sent again, and nothing is undone.")
    blocked = await outcome(scene, agent, await _submit(agent, "D4", CRASHES, 5000), "blocked")
    step = (await scene.json("show", blocked.id))["steps"][1]["action"]
    scene.say("Olga finds the ticket closed in the CRM, and says so. The audit still gives the verdict.", 3)
    await scene.run("resolve", step, "--happened", "--yes")
    await outcome(scene, agent, blocked._replace(state="running"), "resolved")

    scene.step("The servers' own books, and the ledger.")
    paid = {order: refunded(scene.folder, order) for order in ("A1", "B2", "C3", "D4")}
    closed = [each["ticket"] for each in books(scene.folder, "crm")]
    scene.expect((list(paid.values()), closed), ([4200, 85000, 0, 5000], ["T1", "T2", CRASHES]), "the books")
    scene.say(f"Refunded: {paid}. Closed: {', '.join(closed)}.", 3)
    await scene.run("verify")
